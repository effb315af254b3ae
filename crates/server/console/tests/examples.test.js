import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inTab, repository, root } from "./support.js";

/** @type {Record<string, {rows: number, first: string, chart: string, marks: number}>} */
const BATCHES = {
  retail: { rows: 3, first: "c1|crm|2024-01-10|c1@example.com|555-0101|Leeds", chart: "Bars", marks: 3 },
  taxi: {
    rows: 3,
    first: "green|2024-03-01T08:00:00|2024-03-01T08:45:00|3|2024-03-01T08:15:00|3",
    chart: "Timeline",
    marks: 3,
  },
  distinct: { rows: 3, first: "1|shipped|2024-03-02T14:00:00", chart: "Bars", marks: 3 },
  xml: { rows: 4, first: "r1|ok|1|0042", chart: "Bars", marks: 4 },
  members: { rows: 2, first: "member_2|account_b|45|4450.50", chart: "Bars", marks: 2 },
  people: { rows: 4, first: "crm-1|Martha|Martha@example.com|555-0101", chart: "Bars", marks: 4 },
};

inTab("every example of the repository is listed, and tested here", async (tab) => {
  const folders = readdirSync(join(repository, "examples"), { withFileTypes: true }).filter((one) => one.isDirectory());
  const names = folders.map(({ name }) => name).sort();
  assert.deepEqual((await tab.texts("#examples b")).sort(), names);
  assert.deepEqual([...Object.keys(BATCHES), "stream"].sort(), names);
});

for (const [name, expected] of Object.entries(BATCHES)) {
  inTab(`the example ${name} runs twice in an empty root, and has rows and a chart`, async (tab) => {
    await tab.click(name);
    for (const _ of ["first", "again"]) {
      await tab.click("Run");
      await tab.finished();
      const rows = await tab.rows();
      assert.equal(rows.length, expected.rows);
      assert.equal(rows[0].join("|"), expected.first);
    }
    assert.equal(await tab.chart(), expected.chart);
    assert.equal(await tab.page.locator("rect.mark").count(), expected.marks);
  });
}

inTab("the stream example is a job that shows its progress until it is stopped", async (tab) => {
  await tab.click("stream");
  await tab.run();
  const job = tab.page.locator("#jobs li", { hasText: "8 rows read, 5 written" });
  await job.waitFor();
  await tab.click("scratch");
  await tab.run(
    'connect jdbc where url="jdbc:sqlite:examples/stream/out/shop.db" as shop; load jdbc.`shop.orders` as t;' +
      "select count(*) as n from t;",
  );
  assert.deepEqual(await tab.rows(), [["5"]]);
  await job.getByRole("button").click();
  await tab.page.getByText("None running.").waitFor();
});

inTab("an example leaves a data file that is there", async (tab) => {
  const [path, own] = [join(root, "examples/taxi/trips.csv"), "trip,fleet,pickup,dropoff\n1,mine,1,2\n"];
  mkdirSync(join(path, ".."), { recursive: true });
  writeFileSync(path, own);
  await tab.click("taxi");
  await tab.run();
  assert.equal((await tab.rows())[0][0], "mine");
  assert.equal(readFileSync(path, "utf8"), own);
});

inTab("each script keeps its text through another's opening and a reload, and an example can be reset", async (tab) => {
  await tab.paste("select 'mine'");
  await tab.click("xml");
  await tab.paste("select 'changed'");
  await tab.page.reload();
  assert.equal(await tab.editor.textContent(), "select 'changed'");
  await tab.click("Reset example");
  const script = readFileSync(join(repository, "examples/xml/xml.mlsql"), "utf8");
  assert.deepEqual(await tab.download("Save script"), { name: "xml.mlsql", text: script });
  await tab.click("scratch");
  assert.equal(await tab.editor.textContent(), "select 'mine'");
});
