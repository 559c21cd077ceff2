//! `docs/kubespray-variables.md`, made from the table.

use super::{Action, Rule, TOPICS, Uses};

const INTRODUCTION: &str = "\
# Kubespray's variables

This page is made from the table in `crates/kubespray/src/table/`. After changing the table, write it again with
`UPDATE=1 cargo test -p keelson-kubespray --test compatibility_page`.
[Kubespray inventories](kubespray.md) explains how an inventory is read.

| A variable that is | Gives |
|---|---|
| mapped below | the spec field beside it; unset, the field has Keelson's default |
| listed with a condition that does not hold | nothing, since its feature is off |
| Kubespray's (2.3 to 2.31), and not listed | nothing at any default that Kubespray has shipped, and an error otherwise |
| not Kubespray's | nothing, since it is your own; a near miss of a known name gets a note |

`--ignore NAME` treats a variable as unset, and takes a `*`. A name with `*` below covers those of Kubespray's
variables that have no row of their own.
";

pub fn compatibility_page() -> String {
    let topic = |(title, rules): &(&str, &[Rule])| {
        format!(
            "\n## {title}\n\n| Variables | In Keelson | Remarks |\n|---|---|---|\n{}",
            rules.iter().map(row).collect::<String>()
        )
    };
    INTRODUCTION.to_owned() + &TOPICS.iter().map(topic).collect::<String>()
}

fn code(words: &str) -> String {
    words.split(' ').map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn row(rule: &Rule) -> String {
    let effect = match rule.action {
        Action::Field(paths, _) | Action::Custom(paths, _) => code(paths),
        Action::HostField(path, _) => format!("`{path}`, host by host"),
        Action::NoEffect => "no effect".to_owned(),
        Action::Noted => "no effect; a note if changed".to_owned(),
        Action::OnlyDefault => "refused unless at a shipped default".to_owned(),
        Action::Refused => "refused unless off".to_owned(),
    };
    let uses = match rule.uses {
        Uses::Set => "",
        Uses::Changed => "a shipped default leaves Keelson's",
        Uses::SetOrDefault => "unset, it has Kubespray's default",
    };
    let condition = rule.condition.map(|condition| format!("with {}", condition.text)).unwrap_or_default();
    let remarks: Vec<_> =
        [&condition, rule.remark, uses].into_iter().filter(|remark| !remark.is_empty()).collect();
    format!("| {} | {effect} | {} |\n", code(rule.names), remarks.join("; "))
}
