<?xml version="1.0" encoding="UTF-8"?>
<responses>
  <reply id="r1">
    <response status="ok">
      <indicator n="1">0042</indicator>
      <indicator n="2">0117</indicator>
    </response>
  </reply>
  <reply id="r2">
    <response status="ok">
      <indicator n="1">0230</indicator>
    </response>
  </reply>
  <reply id="r3">
    <response status="empty"/>
  </reply>
</responses>
