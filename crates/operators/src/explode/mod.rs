//! The explode operator, which gives a row for each element of a nested array and keeps all other columns.

mod step;

use base::options::{Name, Value};
use base::{Result, Span, Text, bail, choice, error, names, options};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, LogicalPlan};
use runtime::plan::{self, column};
pub use step::Explode;

use crate::input_order::hidden_name;
use crate::node::Operator;

options! {
    pub struct ExplodeOptions {
        /// The array, such as `response.indicator`, or several between commas. Odd names take backticks. Every
        /// array along the path is exploded. A value that is not an array counts as one element.
        "path" paths: Paths,
        /// A select list over the element, such as `"_VALUE as number, cast(_n as int) as n"`, in which `element` is
        /// the whole. The array leaves its parent, and these columns are added last. `"*"` adds every field, named
        /// by its path joined with `_`. Default: the element takes the array's place.
        "fields" fields: Option<Text>,
        /// A null or empty array gives one row, with a null element.
        "keepEmpty" keep_empty: bool = "true",
        /// Adds each element's position, from 0: one name for each array that is exploded, between commas.
        "positionCol" positions: Vec<Name> = "",
        /// With several arrays: `zip` pairs their elements by position, and `cross` gives every combination.
        "combine" combine: Option<Combine>,
    }
}

choice! {
    pub enum Combine {
        Zip = "zip",
        Cross = "cross",
    }
}

#[derive(Clone)]
pub struct Paths(Vec<Vec<Name>>);

impl Value for Paths {
    fn parse(text: &Text) -> Result<Self> {
        let name = |name: &str| match name {
            "" => Err(error!("expected a path such as `response.indicator`, found {}", names::shown(text))),
            _ => Ok(Name { text: names::unquote(name), span: text.span() }),
        };
        let path = |path| names::split(path, '.').into_iter().map(name).collect();
        names::split(text, ',').into_iter().map(path).collect::<Result<_>>().map(Self)
    }
}

/// An exploded element, over which the option `fields` selects.
pub struct Element {
    /// The last name in its path.
    pub name: String,
    pub value: Expr,
}

/// Plans an explode. `select` turns the option `fields` into named expressions, over a plan that has the elements.
pub fn plan(
    mut input: LogicalPlan,
    options: &ExplodeOptions,
    select: impl FnOnce(&Text, &LogicalPlan, &[Element]) -> Result<Vec<(String, Expr)>>,
    span: Option<Span>,
) -> Result<LogicalPlan> {
    let (mut steps, paths) = steps(input.schema().fields(), options)?;
    if !options.positions.is_empty() && options.positions.len() != steps.len() {
        let arrays: Vec<_> = steps.iter().map(|step| step.paths[0].join(".")).collect();
        return Err(error!("`positionCol` needs one name for each of these arrays: {}", arrays.join(", "))
            .at(options.positions[0].span));
    }
    for (step, name) in steps.iter_mut().zip(&options.positions) {
        step.positions.push(name.text.clone());
    }
    let mut elements = Vec::new();
    for mut step in steps {
        if options.fields.is_some() && paths.contains(&step.paths[0]) {
            step.lifted = step.paths.iter().map(|_| hidden_name()).collect();
            elements.extend(step.paths.iter().cloned().zip(step.lifted.clone()));
        }
        input = step.over(input, span)?;
    }
    let Some(fields) = &options.fields else { return Ok(input) };
    let mut added = Vec::new();
    if fields.trim() == "*" {
        for (path, lifted) in &elements {
            leaves(
                path.join("_"),
                column(lifted),
                input.schema().field_with_unqualified_name(lifted)?.data_type(),
                &mut added,
            );
        }
    } else {
        let element = |(path, lifted): &(Vec<String>, String)| Element {
            name: path[path.len() - 1].clone(),
            value: column(lifted),
        };
        added = select(fields, &input, &elements.iter().map(element).collect::<Vec<_>>())?;
    }
    let kept =
        input.schema().columns().into_iter().filter(|kept| elements.iter().all(|(_, lifted)| *lifted != kept.name));
    let all: Vec<_> = kept.map(|kept| (kept.name.clone(), Expr::Column(kept))).chain(added).collect();
    if let Some(name) = names::repeated(all.iter().map(|(name, _)| name.as_str())) {
        return Err(error!("`fields` would add a second column named `{name}`")
            .hint("rename it with `as`")
            .at(fields.span()));
    }
    plan::project(input, all.into_iter().map(|(name, value)| value.alias(name)))
}

fn leaves(name: String, value: Expr, data_type: &DataType, found: &mut Vec<(String, Expr)>) {
    let DataType::Struct(fields) = data_type else { return found.push((name, value)) };
    for field in fields {
        leaves(
            format!("{name}_{}", field.name()),
            get_field(value.clone(), field.name().as_str()),
            field.data_type(),
            found,
        );
    }
}

/// Returns the steps that explode the arrays along each path and then those at its end, and the paths as the table
/// spells them.
fn steps(columns: &Fields, options: &ExplodeOptions) -> Result<(Vec<Explode>, Vec<Vec<String>>)> {
    let step = |paths| Explode { paths, keep_empty: options.keep_empty, positions: Vec::new(), lifted: Vec::new() };
    let mut steps: Vec<Explode> = Vec::new();
    let mut paths: Vec<Vec<String>> = Vec::new();
    for names in &options.paths.0 {
        let mut path: Vec<String> = Vec::new();
        let mut data_type = DataType::Struct(columns.clone());
        for name in names {
            let is_exploded = steps.iter().any(|step| step.paths[0] == path);
            while let DataType::List(element) = data_type {
                if !is_exploded {
                    steps.push(step(vec![path.clone()]));
                }
                data_type = element.data_type().clone();
            }
            let DataType::Struct(fields) = &data_type else {
                let refusal =
                    error!("`{}` is {}, and has no field `{}`", path.join("."), types::name(&data_type), name.text);
                return Err(refusal.at(name.span));
            };
            let field = types::find(fields, if path.is_empty() { "column" } else { "field" }, name)?.1.clone();
            path.push(field.name().clone());
            data_type = field.data_type().clone();
        }
        if paths.iter().any(|other| other.starts_with(&path) || path.starts_with(other)) {
            bail!("`path` lists `{}` twice, or beside an array that holds it", path.join("."));
        }
        paths.push(path);
    }
    match options.combine {
        None if paths.len() > 1 => {
            return Err(error!("`path` lists several arrays, so `combine` is required").hint("give `zip` or `cross`"));
        }
        Some(Combine::Cross) => steps.extend(paths.iter().map(|path| step(vec![path.clone()]))),
        _ => steps.push(step(paths.clone())),
    }
    Ok((steps, paths))
}

impl Explode {
    pub fn over(self, input: LogicalPlan, span: Option<Span>) -> Result<LogicalPlan> {
        Operator::Explode(self).over(input, span)
    }
}
