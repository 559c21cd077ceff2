//! Expected values are PyYAML's.

use keelson_yaml::{Value, float_repr, load, load_all, load_strict, resolve_plain, to_string};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

fn json_of(text: &str) -> Json {
    load(text, "f.yml").unwrap().to_json()
}

fn refusal(text: &str) -> String {
    load(text, "f.yml").unwrap_err().to_string()
}

#[test]
fn plain_scalars_have_the_types_of_yaml_1_1() {
    let typed = "[yes, Off, ~, 0644, 0x1F, 0b11, 1_000, -1:30, +7, 1.30, 1.0e+3, .5, 1., 1:30.5]";
    assert_eq!(
        json_of(typed),
        json!([true, false, null, 420, 31, 3, 1000, -90, 7, 1.3, 1000.0, 0.5, 1.0, 90.5])
    );
    for text in ["y", "1e3", "1.0e3", "0o17", "089", "1.2.3", "1:60", "-.5", "._", "+", "0x", "yEs", "1-2-3"]
    {
        assert_eq!(resolve_plain(text), Value::Str(text.into()));
    }
    for text in ["2018-10-05", "2018-1-5 9:30:00.5 +2", "2018-10-05T09:30:00Z"] {
        assert_eq!(resolve_plain(text), Value::Timestamp(text.into()));
    }
}

#[test]
fn source_text_and_lines_are_kept() {
    let document = load("# note\nversion: 1.30\nempty:\n\nlist:\n  - 0644\n", "f.yml").unwrap();
    let mode = &document.get("list").unwrap().value.as_seq().unwrap()[0];
    assert_eq!((&**mode.value.text().unwrap(), mode.line), ("0644", 6));
    assert_eq!(&**document.get("version").unwrap().value.text().unwrap(), "1.30");
    assert_eq!(document.get("empty").unwrap().line, 3);
}

#[test]
fn files_as_people_save_them_read_alike() {
    let clean = "a: |\n  one\n  two\nb: [1, 2]\n";
    for saved in [clean.replace('\n', "\r\n"), format!("\u{feff}---\n{clean}...\n"), format!("{clean}---\n")]
    {
        assert_eq!(json_of(&saved), json!({"a": "one\ntwo\n", "b": [1, 2]}));
    }
    for empty in ["", "\u{feff}", "---\n", "# nothing\n"] {
        assert_eq!(json_of(empty), Json::Null);
    }
}

#[test]
fn indentation_that_pyyaml_forgives_is_forgiven() {
    let text =
        "a:\n  list: [\n  1,\n2\n]\n  map: {\n  k: v\n  }\n  text: \"one\n  two\"\n  more: 'three\nfour'\n";
    let expected = json!({"a": {"list": [1, 2], "map": {"k": "v"}, "text": "one two", "more": "three four"}});
    assert_eq!(json_of(text), expected);
}

#[test]
fn a_block_at_the_end_of_a_file_gains_no_line_break() {
    assert_eq!(json_of("a: |\n  one"), json!({"a": "one"}));
}

#[test]
fn the_last_duplicate_wins_unless_strict() {
    let text = "a: {x: 1}\nb: 2\na: {y: 2}\n";
    assert_eq!(json_of(text), json!({"a": {"y": 2}, "b": 2}));
    let problems = load_strict(text, "f.yml").unwrap_err().to_string();
    assert!(problems.starts_with("`a` is set twice, here and on line 1\n  ┌─ f.yml:3"), "{problems}");
}

#[test]
fn merge_keys_yield_to_own_keys_and_earlier_maps() {
    let merged = json_of("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b], '<<': 4}");
    assert_eq!(merged["c"], json!({"x": 3, "y": 1, "z": 2, "<<": 4}));
}

#[test]
fn tags_convert_or_are_kept() {
    assert_eq!(json_of("[!!str 1, !!int '2', !!float 3, !unsafe 4]"), json!(["1", 2, 3.0, "4"]));
    assert!(matches!(load("!vault x", "f").unwrap().value, Value::Tagged(tag, _) if &*tag == "vault"));
    assert!(refusal("!!python/name:os.system x").contains("cannot be read as"));
}

#[test]
fn several_documents_need_load_all() {
    assert_eq!(load_all("a: 1\n---\nb: 2\n", "f").unwrap().len(), 2);
    assert!(refusal("a: 1\n---\nb: 2\n").contains("f.yml:3"));
}

#[test]
fn runaway_input_is_refused() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let bomb = format!("a0: &a0 x\n{}", (0..30).map(level).collect::<String>());
    assert!(refusal(&bomb).contains("aliases expand past the limit"));
    let chain: String = (0..200).map(|n| format!("a{}: &a{} [*a{n}]\n", n + 1, n + 1)).collect();
    assert!(refusal(&format!("a0: &a0 x\n{chain}")).contains("limit of 100 levels"));
    assert!(refusal(&"- ".repeat(100_000)).contains("f.yml:1"));
    assert!(refusal("a: &a [*a]").contains("inside the value that it names"));
    assert!(refusal("a: 1\n\0b: 2").contains("f.yml:2"));
}

#[test]
fn lines_that_are_not_what_they_seem_are_refused() {
    assert!(refusal("a: {{ b }}").contains("needs quotes"));
    assert!(
        refusal("a:\n  b:\u{a0}1")
            .contains("no-break space follows the colon, so this is not a key\n  ┌─ f.yml:2")
    );
}

#[test]
fn values_print_as_in_python() {
    let value = load(r#"[1, "it's", yes, ~, 2.0, {1: "a\n"}]"#, "f").unwrap().value;
    assert_eq!(value.python_str(), r#"[1, "it's", True, None, 2.0, {1: 'a\n'}]"#);
    assert_eq!(
        [1e16, 1e15, 1.5e-5, 0.0001].map(float_repr),
        ["1e+16", "1000000000000000.0", "1.5e-05", "0.0001"]
    );
}

#[test]
fn the_writer_quotes_what_either_version_of_yaml_would_misread() {
    let written =
        to_string(&json!({"on": ["1e3", "0o17", "1:30", "y", "--v=2", {"a": "b\nc\n", "d": []}]})).unwrap();
    let expected = "\"on\":\n  - \"1e3\"\n  - \"0o17\"\n  - \"1:30\"\n  - \"y\"\n  - --v=2\n  - a: |\n      b\n      c\n    d: []\n";
    assert_eq!(written, expected);
}

fn any_json() -> impl Strategy<Value = Json> {
    let text = || prop_oneof!["[-0-9a-fxon.:_ #\n\t'\"<~|>]{0,8}", any::<String>(), "(?s).{0,4}", "k{1100}"];
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        text().prop_map(Json::from),
        text().prop_map(Json::from),
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back(value in any_json()) {
        prop_assert_eq!(json_of(&to_string(&value).unwrap()), value);
    }

    #[test]
    fn any_text_loads_or_is_refused_with_a_place(text in "[-a1 \n\r\t:,#&*!|>'\"\\[\\]{}<?%é.]{0,40}") {
        if let Err(problem) = load(&text, "f.yml") {
            prop_assert!(problem.place.is_some());
        }
    }
}
