//! The name that Spark gives a select item that has no alias.

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
};

/// Gives the name of a column or a field as its source spells it.
type SourceName<'a> = &'a dyn Fn(&[&Ident]) -> Option<String>;

/// Returns the last name in a reference to a column or a field, as it is written. Returns None for other expressions.
pub fn last_name(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => Some(&parts.last()?.value),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) => last_name(field),
            AccessExpr::Subscript(_) => None,
        },
        _ => None,
    }
}

pub fn column_name(expression: &Expr, source_name: SourceName) -> String {
    match expression {
        Expr::Nested(inner) => column_name(inner, source_name),
        Expr::CompoundFieldAccess { .. } if let Some(field) = last_name(expression) => field.to_owned(),
        // A cast of a column keeps the column's name.
        Expr::Function(call)
            if call.name.to_string().to_ascii_lowercase().ends_with("cast")
                && let [column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)), _] = arguments(call)[..] =>
        {
            text(column, source_name)
        }
        _ => text(expression, source_name),
    }
}

pub fn arguments(call: &ast::Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let plain = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    plain.collect()
}

fn text(expression: &Expr, source_name: SourceName) -> String {
    let of = |inner: &Expr| text(inner, source_name);
    match expression {
        Expr::Identifier(name) => source_name(&[name]).unwrap_or_else(|| name.value.clone()),
        Expr::CompoundIdentifier(parts) => {
            source_name(&parts.iter().collect::<Vec<_>>()).unwrap_or_else(|| expression.to_string())
        }
        Expr::Nested(inner) => of(inner),
        Expr::Value(value) => value.value.clone().into_string().unwrap_or_else(|| value.to_string()),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            format!("concat({}, {})", of(left), of(right))
        }
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", of(left), of(right)),
        Expr::IsNull(inner) => format!("({} IS NULL)", of(inner)),
        Expr::IsNotNull(inner) => format!("({} IS NOT NULL)", of(inner)),
        Expr::Function(call) if call.over.is_none() && call.filter.is_none() => {
            let texts: Vec<_> = arguments(call).into_iter().map(of).collect();
            let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct));
            match (call.name.to_string().to_ascii_lowercase().as_str(), &texts[..]) {
                ("window", _) => "window".into(),
                ("count", []) => "count(1)".into(),
                (cast @ ("cast" | "try_cast"), [value, to]) => {
                    format!("{}({value} AS {})", cast.to_uppercase(), to.to_uppercase())
                }
                ("#like_several", [words, text, patterns @ ..]) => {
                    format!("({text} {words} ({}))", patterns.join(", "))
                }
                ("#literal", [value, kind]) => format!("{} '{value}'", kind.to_uppercase()),
                (name, _) => format!("{name}({}{})", if is_distinct { "DISTINCT " } else { "" }, texts.join(", ")),
            }
        }
        other => other.to_string(),
    }
}
