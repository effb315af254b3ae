//! The connectors for files, for the text of variables, and for watched folders.

mod inline;
mod sink;
mod watch;

use std::path::Path;
use std::sync::Arc;

use base::options::{Declared, OptionSpec, Options};
use base::{At, Result, Secrets, Text, error};
use connector::{Connector, Context, Format, Page, Place, ResourceId, Save, Section, Sink, Source, Table, async_trait};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{ScalarUDF, TypeSignature};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
pub use inline::InlineText;
use runtime::step::Kind;
use runtime::wire::Wire;
use sink::FileSink;
pub use watch::WatchedFolders;

use crate::options::FolderOptions;
use crate::parquet::convert;
use crate::read::share::{Share, shared_out};
use crate::read::{Input, list};
use crate::s3::{S3Options, is_s3};
use crate::write::Parts;
use crate::{FORMATS, FileFormat, Load, format_named};

/// The connector for files and folders in each of the [`FORMATS`], on a disk or on S3.
pub struct Files;

#[async_trait]
impl Connector for Files {
    fn formats(&self) -> Vec<Format> {
        let describe = |format: &&dyn FileFormat| Format {
            partitioning: Some(FolderOptions::SPECS),
            ..Format::new(format.name(), format.summary(), &format.options())
        };
        FORMATS.iter().map(describe).collect()
    }

    fn check_load(&self, format: &Format, place: &Place, _: &mut Secrets) -> Result<()> {
        file_path(&place.path)?;
        check_options(format_named(format.name)?, &place.path, &place.options, &[])
    }

    fn check_save(&self, format: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        check_save(format_named(format.name)?, &save.place)
    }

    async fn source(&self, place: &Place, _: &Context<'_>) -> Result<Box<dyn Source>> {
        let path = file_path(&place.path)?;
        Ok(Box::new(FileSource {
            resource: ResourceId::folder(path)?,
            format: format_named(&place.kind.text)?,
            inputs: list(path, &place.options).at(place.path.span())?,
            options: place.options.clone(),
        }))
    }

    async fn sink(&self, save: &Save, context: &Context<'_>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink::new(format_named(&save.place.kind.text)?, save, context)?))
    }

    fn add_secrets(&self, options: &Options, secrets: &mut Secrets) {
        S3Options::add_secrets(options, secrets);
    }

    /// A file on a disk stays readable after it is replaced, since a load holds it open. An object on S3 does not.
    fn needs_later_plans(&self, save: &Save) -> bool {
        is_s3(&save.place.path)
    }

    fn reference(&self) -> Vec<Section> {
        let mut sections: Vec<_> = self.formats().iter().map(|own| own.section(Page::Tables, own.name)).collect();
        let s3 = "For a `load` or a `save` whose path or `badRecordsPath` is on S3.";
        sections.push(Section::new(
            Page::Tables,
            "Folders",
            "For a `save` in any file format.",
            &[FolderOptions::SPECS],
        ));
        sections.push(Section::new(Page::Tables, "S3", s3, &[S3Options::SPECS]));
        sections
    }

    fn steps(&self) -> Vec<Kind> {
        vec![Kind::of::<Share>(), Kind::of::<Parts>()]
    }

    fn scan_as_steps(
        &self,
        scan: &DataSourceExec,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let files = scan.data_source().downcast_ref::<FileScanConfig>();
        files.map(|files| shared_out(files, scan.schema(), codec)).transpose()
    }

    fn encode_function(&self, function: &ScalarUDF) -> Result<Option<Vec<u8>>> {
        match &function.signature().type_signature {
            TypeSignature::Exact(from) if function.name() == convert::FUNCTION_NAME => from[0].pack().map(Some),
            _ => Ok(None),
        }
    }

    fn decode_function(&self, bytes: &[u8]) -> Result<ScalarUDF> {
        Ok(convert::function(Wire::unpack(bytes.to_vec())?))
    }
}

/// The files of one load, as they were when they were listed.
struct FileSource {
    resource: ResourceId,
    format: &'static dyn FileFormat,
    inputs: Vec<Arc<Input>>,
    options: Options,
}

#[async_trait]
impl Source for FileSource {
    fn resource(&self) -> ResourceId {
        self.resource.clone()
    }

    async fn table(&self, context: &Context<'_>) -> Result<Table> {
        let inputs = self.inputs.clone();
        let runner = context.runner();
        let table = self.format.table(Load { inputs, options: &self.options, runner, is_check: context.is_check });
        Ok(Table::Fixed(table.await?))
    }
}

fn file_path(path: &Text) -> Result<&Path> {
    match path.split_once("://") {
        Some(("file", rest)) => Ok(Path::new(rest)),
        Some((scheme, _)) if !is_s3(path) => Err(error!("paths on `{scheme}://` are not supported").at(path.span())),
        _ => Ok(Path::new(path.as_str())),
    }
}

fn stream_path(path: &Text) -> Result<&Path> {
    if is_s3(path) {
        return Err(error!("a stream's folder cannot be on S3").hint("give a folder on this machine").at(path.span()));
    }
    file_path(path)
}

/// Checks the options of a format, and allows `others` beside them. The S3 options are allowed only if the path or
/// `badRecordsPath` is on S3.
fn check_options(
    format: &dyn FileFormat,
    path: &str,
    options: &Options,
    others: &[&'static [OptionSpec]],
) -> Result<()> {
    let uses_s3 = is_s3(path) || options.get("badRecordsPath").is_some_and(|path| is_s3(path));
    let s3: &[_] = if uses_s3 { &[S3Options::SPECS] } else { &[] };
    options.refuse_unknown(&[&format.options()[..], others, s3].concat())?;
    S3Options::read(options)?;
    format.check(options)
}

fn check_save(format: &dyn FileFormat, Place { path, options, .. }: &Place) -> Result<()> {
    base::guard::check_below(file_path(path)?).at(path.span())?;
    check_options(format, path, options, &[FolderOptions::SPECS])?;
    FolderOptions::read(options).map(drop)
}
