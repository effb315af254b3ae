//! The rules of a match: their text, and their expressions once they are bound.

use std::sync::Arc;

use base::options::Value;
use base::{Quoting, Result, Text, error};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use runtime::plan::{self, column};

const MAX_RULES: usize = 64;

/// Computes a condition for a batch whose columns are named by their positions.
pub type Condition = Arc<dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync>;

/// Gives SQL its meaning, which this crate does not know.
pub trait Binder {
    /// Binds expressions between commas. `tables` lists each table's name and columns, which are the columns of `input`
    /// in turn.
    fn expressions(&self, sql: &Text, input: &DFSchema, tables: &[(&str, &Fields)]) -> Result<Vec<Expr>>;

    /// Prepares a bound condition for evaluation.
    fn compile(&self, condition: Expr, input: &DFSchema) -> Result<Condition>;
}

/// Each rule's list of expressions, and its condition.
#[derive(Clone)]
pub struct Rules(pub Vec<(Text, Option<Text>)>);

impl Value for Rules {
    fn parse(text: &Text) -> Result<Self> {
        let sql = text.to_sql(Quoting::SPARK_SQL);
        let is_word = |at: Option<usize>| {
            at.and_then(|at| sql.as_bytes().get(at))
                .is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte) || !byte.is_ascii())
        };
        let (mut rules, mut start, mut condition, mut at) = (Vec::new(), 0, None, 0);
        while at <= sql.len() {
            match sql.as_bytes().get(at) {
                None | Some(b';') => {
                    let rule = (
                        sql.slice(start..condition.unwrap_or(at)),
                        condition.take().map(|word| sql.slice(word + "where".len()..at)),
                    );
                    if rule.0.trim().is_empty() && rule.1.is_some() {
                        return Err(error!("a rule needs an expression before `where`")
                            .hint("only records that share its value are compared")
                            .at(rule.0.span()));
                    } else if !rule.0.trim().is_empty() {
                        rules.push(rule);
                    }
                    start = at + 1;
                }
                Some(b'\'' | b'"' | b'`') => at = sql.quoted_end(at, Quoting::SPARK_SQL).unwrap_or(sql.len()) - 1,
                Some(b'-' | b'/') if let Some(end) = sql.comment_end(at) => at = end.min(sql.len()) - 1,
                Some(_) => {
                    let is_where =
                        sql.get(at..at + "where".len()).is_some_and(|word| word.eq_ignore_ascii_case("where"));
                    if is_where && !is_word(at.checked_sub(1)) && !is_word(Some(at + "where".len())) {
                        condition.get_or_insert(at);
                    }
                }
            }
            at += 1;
        }
        match rules.len() {
            1..=MAX_RULES => Ok(Self(rules)),
            _ => {
                Err(error!("expected 1 to {MAX_RULES} rules").hint(r#"write them as in "lower(email); surname, born""#))
            }
        }
    }
}

pub struct Rule {
    /// The rule's list of expressions, as it was written.
    pub text: String,
    /// The positions of the columns that must be equal.
    pub keys: Vec<usize>,
    pub pair_test: Option<PairTest>,
}

/// A rule's condition.
pub struct PairTest {
    /// The positions of the columns that it reads. It gets those of `a`, and then those of `b`.
    pub columns: Vec<usize>,
    pub condition: Condition,
    /// Whether it is known to hold for both orders of a pair, or for neither.
    pub is_symmetric: bool,
}

impl Rules {
    /// Binds the rules. `add_key` gives an expression a column, and returns its position.
    pub(super) fn bind(
        &self,
        input: &LogicalPlan,
        binder: &dyn Binder,
        add_key: &mut dyn FnMut(Expr) -> usize,
    ) -> Result<Vec<Rule>> {
        let fields = input.schema().fields();
        let mut rules = Vec::new();
        for (text, condition) in &self.0 {
            let mut keys = Vec::new();
            for key in binder.expressions(text, input.schema(), &[("", fields)])? {
                if types::map_parts(&key.get_type(input.schema())?).is_some() {
                    return Err(error!("maps cannot be compared").at(text.span()));
                }
                keys.push(plan::columns(input).position(|own| own == key).unwrap_or_else(|| add_key(key)));
            }
            let pair_test = condition.as_ref().map(|condition| PairTest::new(condition, fields, binder)).transpose()?;
            rules.push(Rule { text: text.trim().to_owned(), keys, pair_test });
        }
        Ok(rules)
    }
}

/// Returns the schema of a pair: some columns of one record and then of the other, named by their positions.
fn pair_schema(fields: &Fields, columns: &[usize]) -> Result<DFSchema> {
    let both = columns.iter().chain(columns).enumerate();
    let numbered = both.map(|(number, &at)| types::field(number.to_string(), fields[at].data_type().clone()));
    Ok(Schema::new(numbered.collect::<Vec<_>>()).try_into()?)
}

fn renumbered(expression: &Expr, new_position: impl Fn(usize) -> usize) -> Result<Expr> {
    let renumber = |part: Expr| {
        Ok(match part.try_as_col().and_then(|own| own.name.parse().ok()) {
            Some(at) => Transformed::yes(column(new_position(at).to_string())),
            None => Transformed::no(part),
        })
    };
    Ok(expression.clone().transform_up(renumber)?.data)
}

impl PairTest {
    fn new(sql: &Text, fields: &Fields, binder: &dyn Binder) -> Result<Self> {
        let count = fields.len();
        let whole = pair_schema(fields, &Vec::from_iter(0..count))?;
        let condition = match &binder.expressions(sql, &whole, &[("a", fields), ("b", fields)])?[..] {
            [only] if only.get_type(&whole)? == DataType::Boolean => only.clone(),
            _ => return Err(error!("expected one condition after `where`").at(sql.span())),
        };
        let mut columns: Vec<usize> =
            condition.column_refs().iter().filter_map(|own| Some(own.name.parse::<usize>().ok()? % count)).collect();
        columns.sort_unstable();
        columns.dedup();
        let is_symmetric =
            in_one_order(condition.clone())? == in_one_order(renumbered(&condition, |at| (at + count) % (2 * count))?)?;
        let condition =
            renumbered(&condition, |at| at / count * columns.len() + columns.partition_point(|own| *own < at % count))?;
        Ok(Self { condition: binder.compile(condition, &pair_schema(fields, &columns)?)?, columns, is_symmetric })
    }
}

/// Sorts the operands of each operation whose result does not depend on their order.
fn in_one_order(expression: Expr) -> Result<Expr> {
    let sort = |mut part: Expr| {
        let operands = match &mut part {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Eq | Operator::NotEq | Operator::And | Operator::Or | Operator::IsNotDistinctFrom,
                right,
            }) => Some((&mut **left, &mut **right)),
            Expr::ScalarFunction(call) if matches!(call.name(), "jaro_winkler_similarity" | "levenshtein") => {
                match &mut call.args[..] {
                    [a, b, ..] => Some((a, b)),
                    _ => None,
                }
            }
            _ => None,
        };
        if let Some((a, b)) = operands.filter(|(a, b)| a.to_string() > b.to_string()) {
            std::mem::swap(a, b);
        }
        Ok(Transformed::yes(part))
    };
    Ok(expression.transform_up(sort)?.data)
}
