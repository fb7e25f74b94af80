//! The judgement of accounts. `tests/imgforge/job_checks.rs` gets the same from real jobs.

use serde_json::{Value, json};

use super::*;

fn judged(error: Value, wants: Value) -> Check {
    let account =
        json!({ "ending": "exit", "status": 1, "error": error, "wants": wants, "log": "" });
    let account: Account = serde_json::from_value(account).unwrap();
    account.judge(&Trial::default(), Some(&Version::new([2, 20])))
}

fn raised(kind: &str, message: &str, code: &str) -> Value {
    let frame = json!({ "file": "train.py", "line": 3, "code": code, "is_own": true });
    json!({ "types": [kind], "message": message, "frames": [frame] })
}

#[test]
fn an_error_is_excused_only_by_a_want_that_could_cause_it() {
    let listing = json!([{ "kind": "listing", "name": "/app/data/*.png" }]);
    let path = json!([{ "kind": "path", "name": "/app/last.ckpt" }]);
    let option = json!([{ "kind": "argument", "name": "--data" }]);
    let index = raised("IndexError", "list index out of range", "files[0]");
    let keyword = raised(
        "TypeError",
        "f() got an unexpected keyword argument 'a'",
        "f(a=1)",
    );
    let none = raised("TypeError", "expected str, not NoneType", "open(args.data)");
    let shape = raised(
        "ValueError",
        "Shapes (None, 1) and (None, 2) differ",
        "model.fit(x)",
    );
    for (error, wants, reached) in [
        (&index, &listing, Reached::Input),
        (&index, &path, Reached::Fault),
        (&index, &json!([]), Reached::Fault),
        (&keyword, &listing, Reached::Fault),
        (&none, &option, Reached::Input),
        (&none, &json!([]), Reached::Fault),
        (&shape, &option, Reached::Fault),
        (&shape, &listing, Reached::Fault),
    ] {
        let check = judged(error.clone(), wants.clone());
        assert_eq!(check.reached, Some(reached), "{error} {wants}");
        assert_eq!(check.has_failed(), reached == Reached::Fault);
    }
}

#[test]
fn a_missing_module_gets_a_package_only_if_it_is_known_and_not_the_project_s_own() {
    let remedy = |module: &str, found_in: Option<&str>| {
        let message = format!("No module named '{module}'");
        let mut error = raised("ImportError", &message, "import it");
        error["absent"] = module.into();
        error["found_in"] = json!(found_in);
        Remedy::one_of(&judged(error, json!([])).faults[0].remedies)
    };
    assert_eq!(remedy("yaml", None), "add \"pyyaml\" to [pip] packages");
    assert_eq!(remedy("our_tools", None), "");
    assert_eq!(
        remedy("datasets", Some("/app")),
        "add /app to PYTHONPATH in [image] env"
    );
    assert_eq!(
        remedy("flax", Some("/app/backends")),
        "add \"flax\" to [pip] packages"
    );
}

#[test]
fn the_missing_file_is_named_as_each_library_words_it() {
    for message in [
        "Unable to open file (unable to open file: name = 'data/a.h5', errno = 2)",
        "File b'data/a.h5' does not exist",
        "data/a.h5; No such file or directory",
        "data/a.h5 not found.",
    ] {
        let check = judged(raised("OSError", message, "load()"), json!([]));
        assert!(
            check.detail.contains("for want of data/a.h5\n"),
            "{}",
            check.detail
        );
    }
}
