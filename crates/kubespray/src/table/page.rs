//! `docs/kubespray-variables.md`, made from the table.

use super::{Action, Rule, TOPICS, TUNING_WORDS, Uses, defaults};

const INTRODUCTION: &str = "\
# Kubespray's variables

This page is made from the table in `crates/kubespray/src/table/`. After changing the table, write it again with
`UPDATE=1 cargo test -p keelson-kubespray --test compatibility_page`.
[Kubespray inventories](kubespray.md) explains how an inventory is read.

| A variable that is | Gives |
|---|---|
| mapped below | the spec field beside it; unset, the field has Keelson's default |
| listed with a condition that does not hold | nothing, since its feature is off |
| Kubespray's (2.3 to 2.31), and not listed | a note at any default that Kubespray has shipped, or if Kubespray has dropped it, and an error otherwise |
| not Kubespray's | nothing, since it is your own; a near miss of a known name gets a note |

`--ignore NAME` treats a variable as unset, and takes a `*`. A name with `*` below covers those of Kubespray's
variables that have no row of their own. A variable that is not mapped gets no note while it is off or empty, as by default.
";

pub fn compatibility_page() -> String {
    let topic = |(title, rules): &(&str, &[Rule])| {
        format!(
            "\n## {title}\n\n| Variables | In Keelson | Remarks |\n|---|---|---|\n{}",
            rules.iter().map(row).collect::<String>()
        )
    };
    let tuning = format!(
        "\nIn place of an error, a variable that is not mapped gets a note if its name has one of these words:\n{}.\n",
        code(TUNING_WORDS)
    );
    [INTRODUCTION.to_owned(), tuning, defaults::section()]
        .into_iter()
        .chain(TOPICS.iter().map(topic))
        .collect()
}

pub(super) fn code(words: &str) -> String {
    words.split(' ').map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn row(rule: &Rule) -> String {
    let effect = match rule.action {
        Action::Field(paths, _) | Action::Custom(paths, _) => code(paths),
        Action::HostField(path, _) => format!("`{path}`, host by host"),
        Action::Dormant => "no effect".to_owned(),
        Action::NoEffect | Action::Noted => "no effect; a note".to_owned(),
        Action::LeftOut => "left out; a note if on".to_owned(),
        Action::OnlyDefault => "refused unless at a shipped default".to_owned(),
        Action::Refused => "refused unless off".to_owned(),
    };
    let uses = match rule.uses {
        Uses::Set => String::new(),
        Uses::SetUnless(value) => format!("`{value}` holds anyway, and sets nothing"),
        Uses::SameDefault => "Kubespray's default holds here too, and gets no note".to_owned(),
        Uses::SetOrDefault => "unset, it has Kubespray's default".to_owned(),
    };
    let condition = rule.condition.map(|condition| format!("with {}", condition.text)).unwrap_or_default();
    let remarks: Vec<_> =
        [&condition, rule.remark, &uses].into_iter().filter(|remark| !remark.is_empty()).collect();
    format!("| {} | {effect} | {} |\n", code(rule.names), remarks.join("; "))
}
