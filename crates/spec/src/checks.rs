//! Collects what validation finds, with the place where each field was written.

use std::collections::BTreeMap;

use keelson_problem::{Place, Problem, Problems};

pub struct Checks<'a> {
    pub places: &'a BTreeMap<String, Place>,
    pub problems: Problems,
}

impl Checks<'_> {
    /// Reports a problem with `field`, a dotted path such as `hosts.2.address`.
    pub fn report(&mut self, field: &str, problem: Problem) {
        self.problems.push(problem.at(place_of(self.places, field)));
    }

    pub fn fail(&mut self, field: &str, message: impl Into<String>, hint: impl Into<String>) {
        self.report(field, Problem::new(message).hint(hint));
    }
}

/// Where `field`, or else the nearest field around it, was written.
pub fn place_of(places: &BTreeMap<String, Place>, field: &str) -> Option<Place> {
    std::iter::successors(Some(field), |field| {
        field.rsplit_once('.').map(|(outer, _)| outer).or((!field.is_empty()).then_some(""))
    })
    .find_map(|field| places.get(field).cloned())
}
