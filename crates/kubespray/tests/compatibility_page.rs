use std::fs;

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/kubespray-variables.md");
    let page = keelson_kubespray::compatibility_page();
    if std::env::var_os("UPDATE").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "the table has changed: run this test with UPDATE=1");
}
