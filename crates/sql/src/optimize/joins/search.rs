//! Searches for the cheapest order in which to join some tables.

use std::rc::Rc;

use super::graph::JoinGraph;

/// A set of a graph's tables, with one bit for each.
pub type Tables = u128;

/// Every order of this many parts is tried. The time for that triples with each part.
const MAX_SEARCHED: usize = 8;

/// One way to join some tables.
pub struct Tree {
    pub tables: Tables,
    /// The build side and the probe side, or None for a single table.
    pub sides: Option<[Rc<Tree>; 2]>,
    rows: f64,
    cost: f64,
}

impl Tree {
    fn join(graph: &JoinGraph, a: &Rc<Self>, b: &Rc<Self>) -> Self {
        /// A row that is built into a table costs this many times as much as one that is looked up in it.
        const BUILD_COST: f64 = 6.0;
        const RESULT_COST: f64 = 2.0;
        /// A join without a key is far worse than expected if a side has more rows than its estimate.
        const KEYLESS_COST: f64 = 30.0;
        // On a tie the later table is built, since people write their large table first.
        let is_later = a.tables > b.tables;
        let (build, probe) = if a.rows < b.rows || (a.rows == b.rows && is_later) { (a, b) } else { (b, a) };
        let (share, has_key) = graph.share_of_pairs(a.tables, b.tables);
        let rows = (a.rows * b.rows * share).clamp(1.0, 1e30);
        let own = build.rows * BUILD_COST + probe.rows + rows * if has_key { RESULT_COST } else { KEYLESS_COST };
        Self {
            tables: a.tables | b.tables,
            sides: Some([build.clone(), probe.clone()]),
            rows,
            cost: a.cost + b.cost + own,
        }
    }
}

pub fn best_tree(graph: &JoinGraph) -> Rc<Tree> {
    let table = |(at, &rows): (usize, &f64)| Rc::new(Tree { tables: 1 << at, sides: None, rows, cost: 0.0 });
    let mut parts: Vec<_> = graph.rows.iter().enumerate().map(table).collect();
    while parts.len() > MAX_SEARCHED {
        join_greedily(graph, &mut parts);
    }
    // `best[n]` joins the parts whose bits are set in `n + 1`.
    let mut best: Vec<Rc<Tree>> = Vec::new();
    for set in 1..1usize << parts.len() {
        let subsets = std::iter::successors(Some(set & (set - 1)), |subset| Some(subset.wrapping_sub(1) & set));
        let splits = subsets.take_while(|subset| *subset != 0).filter(|subset| *subset > set ^ subset);
        let trees = splits.map(|subset| Tree::join(graph, &best[subset - 1], &best[(set ^ subset) - 1]));
        let cheapest = trees.min_by(|a, b| a.cost.total_cmp(&b.cost));
        best.push(cheapest.map_or_else(|| parts[set.trailing_zeros() as usize].clone(), Rc::new));
    }
    best.swap_remove(best.len() - 1)
}

/// Joins the two parts whose join shrinks the larger one most. A join with a key comes before any other.
fn join_greedily(graph: &JoinGraph, parts: &mut Vec<Rc<Tree>>) {
    let pairs = (0..parts.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let candidates = pairs.map(|(earlier, later)| {
        let (a, b) = (&parts[earlier], &parts[later]);
        let tree = Tree::join(graph, a, b);
        let growth = tree.rows / a.rows.max(b.rows).max(1.0);
        ((!graph.share_of_pairs(a.tables, b.tables).1, (growth * 10.0) as u64, tree.rows as u64), earlier, later, tree)
    });
    if let Some((_, earlier, later, tree)) = candidates.min_by_key(|candidate| candidate.0) {
        parts.swap_remove(later);
        parts[earlier] = Rc::new(tree);
    }
}
