//! Makes all the XML of a workbook with one sheet, except for the sheet's rows.

use base::{Result, error, names};

pub const SHEET: &str = "xl/worksheets/sheet1.xml";
pub const SHEET_END: &str = "</sheetData></worksheet>";
/// Every workbook has these styles. The styles of its number formats follow them.
pub const HEADER_STYLE: usize = 1;
pub const TEXT_STYLE: usize = 2;
pub const FIRST_FORMAT_STYLE: usize = 3;

const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const PACKAGE: &str = "http://schemas.openxmlformats.org/package/2006";
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const TEXT_FORMAT: usize = 49;
const FIRST_CUSTOM_FORMAT: usize = 164;

pub fn check_sheet_name(name: &str) -> Result<()> {
    let is_forbidden = |c: char| c.is_control() || "[]:*?/\\".contains(c);
    if !(1..=31).contains(&name.encode_utf16().count())
        || name.contains(is_forbidden)
        || name.trim_matches('\'') != name
    {
        return Err(error!("{} cannot be the name of a sheet", names::shown(name))
            .hint(r"Excel allows 1 to 31 characters, none of [ ] : * ? / \, and no ' at either end"));
    }
    Ok(())
}

/// Returns the XML before the sheet's rows. `widths` gives each column's index from 0 and its width in characters.
pub fn sheet_start(widths: impl Iterator<Item = (u32, usize)>) -> String {
    let column = |(at, width)| format!(r#"<col min="{0}" max="{0}" width="{width}" customWidth="1"/>"#, at + 1u32);
    format!(
        r#"{DECLARATION}<worksheet xmlns="{MAIN}"><cols>{}</cols><sheetData>"#,
        widths.map(column).collect::<String>()
    )
}

/// Returns the name and text of every part but the sheet. `formats` are Excel's number formats, such as `0.00`.
pub fn others(sheet: &str, formats: &[String]) -> [(&'static str, String); 5] {
    let sheet = quick_xml::escape::escape(sheet);
    let workbook = format!(
        r#"<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}"><bookViews><workbookView/></bookViews><sheets><sheet name="{sheet}" sheetId="1" r:id="rId1"/></sheets></workbook>"#
    );
    [
        ("[Content_Types].xml", content_types()),
        ("_rels/.rels", relations(&[("officeDocument", "xl/workbook.xml")])),
        ("xl/workbook.xml", workbook),
        ("xl/_rels/workbook.xml.rels", relations(&[("worksheet", "worksheets/sheet1.xml"), ("styles", "styles.xml")])),
        ("xl/styles.xml", styles(formats)),
    ]
    .map(|(name, xml)| (name, format!("{DECLARATION}{xml}")))
}

fn content_types() -> String {
    let own = |(part, kind)| {
        let kind = format!("application/vnd.openxmlformats-officedocument.spreadsheetml.{kind}+xml");
        format!(r#"<Override PartName="/{part}" ContentType="{kind}"/>"#)
    };
    [
        format!(r#"<Types xmlns="{PACKAGE}/content-types">"#),
        r#"<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>"#.into(),
        r#"<Default Extension="xml" ContentType="application/xml"/>"#.into(),
        [("xl/workbook.xml", "sheet.main"), (SHEET, "worksheet"), ("xl/styles.xml", "styles")].map(own).concat(),
        "</Types>".into(),
    ]
    .concat()
}

fn relations(targets: &[(&str, &str)]) -> String {
    let each = (1..).zip(targets).map(|(id, (kind, target))| {
        format!(r#"<Relationship Id="rId{id}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#)
    });
    format!(r#"<Relationships xmlns="{PACKAGE}/relationships">{}</Relationships>"#, each.collect::<String>())
}

fn styles(formats: &[String]) -> String {
    let list = |name: &str, items: &[String]| match items.len() {
        0 => String::new(),
        count => format!(r#"<{name} count="{count}">{}</{name}>"#, items.concat()),
    };
    let ids = FIRST_CUSTOM_FORMAT..FIRST_CUSTOM_FORMAT + formats.len();
    let code = |(id, code)| format!(r#"<numFmt numFmtId="{id}" formatCode="{code}"/>"#);
    let font = |weight| format!(r#"<font>{weight}<sz val="11"/><name val="Calibri"/></font>"#);
    let fill = |pattern| format!(r#"<fill><patternFill patternType="{pattern}"/></fill>"#);
    let style = |(format, font)| {
        format!(
            r#"<xf numFmtId="{format}" fontId="{font}" fillId="0" borderId="0" xfId="0" applyNumberFormat="1" applyFont="1"/>"#
        )
    };
    let of_cells = [(0, 0), (TEXT_FORMAT, 1), (TEXT_FORMAT, 0)].into_iter().chain(ids.clone().map(|id| (id, 0)));
    let lists = [
        list("numFmts", &ids.zip(formats).map(code).collect::<Vec<_>>()),
        list("fonts", &["", "<b/>"].map(font)),
        list("fills", &["none", "gray125"].map(fill)),
        list("borders", &["<border><left/><right/><top/><bottom/><diagonal/></border>".into()]),
        list("cellStyleXfs", &[r#"<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>"#.into()]),
        list("cellXfs", &of_cells.map(style).collect::<Vec<_>>()),
        list("cellStyles", &[r#"<cellStyle name="Normal" xfId="0" builtinId="0"/>"#.into()]),
    ];
    format!(r#"<styleSheet xmlns="{MAIN}">{}</styleSheet>"#, lists.concat())
}
