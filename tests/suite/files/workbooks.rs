//! Builds workbooks from their parts, as other programs write them.

const MAIN: &str = r#"xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main""#;
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
/// The styles 1 to 4 are a date, a date with a time, a time of day and a length of time.
const STYLES: &str = r#"<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/><xf numFmtId="21"/><xf numFmtId="46"/></cellXfs>"#;

#[derive(Default)]
pub struct Workbook<'a> {
    /// The attributes of each sheet, and its rows.
    pub sheets: Vec<(&'a str, String)>,
    pub strings: &'a [&'a str],
    pub is_1904: bool,
}

/// Rows with `|` between cells. A cell is XML, a number with perhaps `@` and a style, or else text.
pub fn rows(lines: &[&str]) -> String {
    let cell = |cell: &str| match cell.split_once('@').unwrap_or((cell, "0")) {
        _ if cell.starts_with('<') => cell.to_owned(),
        ("", _) => "<c/>".to_owned(),
        (number, style) if number.parse::<f64>().is_ok() => format!(r#"<c s="{style}"><v>{number}</v></c>"#),
        _ => format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, cell.trim_start_matches('\'')),
    };
    lines.iter().map(|line| format!("<row>{}</row>", line.split('|').map(cell).collect::<String>())).collect()
}

impl Workbook<'_> {
    pub fn of(lines: &[&str]) -> Self {
        Self { sheets: vec![(r#"name="Data""#, rows(lines))], ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let relation = |id, kind, target: &str| {
            format!(r#"<Relationship Id="r{id}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#)
        };
        let (mut parts, mut sheets, mut relations) = (Vec::new(), String::new(), String::new());
        for (id, (attributes, rows)) in (1..).zip(&self.sheets) {
            sheets += &format!(r#"<sheet {attributes} sheetId="{id}" r:id="r{id}"/>"#);
            relations += &relation(id, "worksheet", &format!("worksheets/{id}.xml"));
            parts.push((
                format!("xl/worksheets/{id}.xml"),
                format!("<worksheet {MAIN}><sheetData>{rows}</sheetData></worksheet>"),
            ));
        }
        let strings: String = self.strings.iter().map(|text| format!("<si><t>{text}</t></si>")).collect();
        let epoch = format!(r#"<workbookPr date1904="{}"/>"#, u8::from(self.is_1904));
        let others = [
            (
                "_rels/.rels",
                format!("<Relationships>{}</Relationships>", relation(1, "officeDocument", "xl/workbook.xml")),
            ),
            (
                "xl/workbook.xml",
                format!(r#"<workbook {MAIN} xmlns:r="{RELATIONS}">{epoch}<sheets>{sheets}</sheets></workbook>"#),
            ),
            ("xl/_rels/workbook.xml.rels", format!("<Relationships>{relations}</Relationships>")),
            ("xl/styles.xml", format!("<styleSheet {MAIN}>{STYLES}</styleSheet>")),
            ("xl/sharedStrings.xml", format!("<sst {MAIN}>{strings}</sst>")),
        ];
        parts.extend(others.map(|(name, xml)| (name.to_owned(), xml)));
        archive(&parts)
    }
}

/// The header of the sheet that [`xls`], [`xlsb`] and [`ods`] hold. Its one row is `Zoë`, 12.5 and 2024-01-31.
const NAMES: [&str; 3] = ["name", "pay", "day"];
const DAY: f64 = 45322.0;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub fn ods() -> Vec<u8> {
    let text =
        |text| format!(r#"<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>"#);
    let values = r#"<table:table-cell office:value-type="float" office:value="12.5"/><table:table-cell office:value-type="date" office:date-value="2024-01-31"/>"#;
    let rows =
        [NAMES.map(text).concat(), text("Zoë") + values].map(|row| format!("<table:table-row>{row}</table:table-row>"));
    let table = format!(r#"<table:table table:name="Data">{}</table:table>"#, rows.concat());
    archive(&[
        ("mimetype", "application/vnd.oasis.opendocument.spreadsheet".to_owned()),
        ("META-INF/manifest.xml", "<manifest:manifest></manifest:manifest>".to_owned()),
        ("content.xml", format!("<office:document-content>{table}</office:document-content>")),
    ])
}

pub fn xlsb() -> Vec<u8> {
    let record = |kind: u16, body: &[u8]| {
        let kind = if kind < 128 { vec![kind as u8] } else { vec![kind as u8 | 128, (kind >> 7) as u8] };
        [&kind[..], &[body.len() as u8], body].concat()
    };
    let text = |text: &str| [&(text.chars().count() as u32).to_le_bytes()[..], &utf16(text)].concat();
    let cell =
        |kind, column: u8, style: u8, value: &[u8]| record(kind, &[&[column, 0, 0, 0, style, 0, 0, 0], value].concat());
    let sheet = [
        [record(0x81, &[]), record(0x94, &[0; 16]), record(0x91, &[]), record(0, &[0; 4])].concat(),
        (0..).zip(NAMES).flat_map(|(column, name)| cell(6, column, 0, &text(name))).collect(),
        [record(0, &[1, 0, 0, 0]), cell(6, 0, 0, &text("Zoë")), cell(5, 1, 0, &12.5f64.to_le_bytes())].concat(),
        [cell(5, 2, 1, &DAY.to_le_bytes()), record(0x92, &[])].concat(),
    ];
    let book = [record(0x9c, &[vec![0; 8], text("r1"), text("Data")].concat()), record(0x90, &[]), record(0x84, &[])];
    let style = |format: u8| record(0x2f, &[&[0, 0, format][..], &[0; 13]].concat());
    let relations = r#"<Relationships><Relationship Id="r1" Target="worksheets/1.bin"/></Relationships>"#;
    archive(&[
        ("xl/workbook.bin", book.concat()),
        ("xl/_rels/workbook.bin.rels", relations.into()),
        ("xl/styles.bin", [record(0x269, &[2, 0, 0, 0]), style(0), style(14)].concat()),
        ("xl/worksheets/1.bin", sheet.concat()),
    ])
}

pub fn xls() -> Vec<u8> {
    let record = |kind: u16, body: &[u8]| [&kind.to_le_bytes()[..], &(body.len() as u16).to_le_bytes(), body].concat();
    let start = |kind: u8| record(0x809, &[&[0, 6, kind][..], &[0; 13]].concat());
    let label = |row: u8, column: u8, text: &str| {
        record(0x204, &[&[row, 0, column, 0, 0, 0, text.chars().count() as u8, 0, 1][..], &utf16(text)].concat())
    };
    let number = |column: u8, style: u8, value: f64| {
        record(0x203, &[&[1, 0, column, 0, style, 0][..], &value.to_le_bytes()].concat())
    };
    let style = |format: u8| record(0xe0, &[&[0, 0, format][..], &[0; 17]].concat());
    let globals = |sheet_at: u8| {
        let sheet = record(0x85, &[&[sheet_at, 0, 0, 0, 0, 0, 4, 0][..], b"Data"].concat());
        [start(5), style(0), style(14), sheet, record(0x0a, &[])].concat()
    };
    let header: Vec<u8> = (0..).zip(NAMES).flat_map(|(column, name)| label(0, column, name)).collect();
    let row = [label(1, 0, "Zoë"), number(1, 0, 12.5), number(2, 1, DAY)].concat();
    compound_file([globals(globals(0).len() as u8), start(0x10), header, row, record(0x0a, &[])].concat())
}

/// Wraps the stream `Workbook`. Sector 0 is the allocation table, 1 the directory, and 2 to 9 the stream.
fn compound_file(mut stream: Vec<u8>) -> Vec<u8> {
    const END: u32 = u32::MAX - 1;
    let padded = |mut bytes: Vec<u8>, length, filler| {
        bytes.resize(length, filler);
        bytes
    };
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let entry = |name: &str, kind: u8, child: u32, start: u32, size: u32| {
        let about = [vec![name.len() as u8 * 2 + 2, 0, kind, 1], words(&[u32::MAX, u32::MAX, child])].concat();
        [padded(utf16(name), 64, 0), padded(about, 52, 0), words(&[start, size, 0])].concat()
    };
    stream.resize(4096, 0);
    let signature = padded(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".to_vec(), 24, 0);
    let version = padded(vec![0x3e, 0, 3, 0, 0xfe, 0xff, 9, 0, 6], 20, 0);
    let header = [signature, version, words(&[1, 1, 0, 4096, END, 0, END, 0, 0])].concat();
    let table = words(&[END - 1, END, 3, 4, 5, 6, 7, 8, 9, END]);
    let directory = [entry("Root Entry", 5, 1, END, 0), entry("Workbook", 2, u32::MAX, 2, 4096)].concat();
    [padded(header, 512, 0xff), padded(table, 512, 0xff), padded(directory, 512, 0), stream].concat()
}

/// A ZIP archive without compression.
fn archive(parts: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let word = |number: usize| (number as u32).to_le_bytes();
    let (mut body, mut directory) = (Vec::new(), Vec::new());
    for (name, content) in parts {
        let (name, content) = (name.as_ref(), content.as_ref());
        let step = |sum: u32, _| (sum >> 1) ^ (0xedb8_8320 * (sum & 1));
        let checksum = !content.iter().copied().fold(u32::MAX, |sum, byte| (0..8).fold(sum ^ u32::from(byte), step));
        let (start, size) = ([20, 0, 0, 0, 0, 0, 0, 0, 33, 0], word(content.len()));
        let about = [&start[..], &checksum.to_le_bytes(), &size, &size, &word(name.len())].concat();
        directory.extend([&b"PK\x01\x02\x14\0"[..], &about, &[0; 10], &word(body.len()), name.as_bytes()].concat());
        body.extend([b"PK\x03\x04", &about[..], name.as_bytes(), content].concat());
    }
    let count = &word(parts.len())[..2];
    [&body[..], &directory, b"PK\x05\x06\0\0\0\0", count, count, &word(directory.len()), &word(body.len()), &[0; 2]]
        .concat()
}
