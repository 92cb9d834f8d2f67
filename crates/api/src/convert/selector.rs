//! Node selectors, as pods and volumes write them.

use unmoor_model::objects::{NodeSelector, Requirement};

use super::wire;

wire! {
    pub struct WireSelector {
        node_selector_terms: Vec<WireTerm>,
    }
    pub struct WireTerm {
        match_expressions: Vec<WireRequirement>,
        match_fields: Vec<WireRequirement>,
    }
    pub struct WireRequirement {
        key: String,
        operator: String,
        values: Vec<String>,
    }
}

impl From<WireSelector> for NodeSelector {
    fn from(wire: WireSelector) -> Self {
        let requirements = |term: WireTerm| {
            let all = term.match_expressions.into_iter().chain(term.match_fields);
            all.map(|r| Requirement { key: r.key, operator: r.operator, values: r.values })
                .collect()
        };
        Self { terms: wire.node_selector_terms.into_iter().map(requirements).collect() }
    }
}
