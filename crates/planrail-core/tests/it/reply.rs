//! Finding the plan in a model's reply.

use planrail_core::reply;

#[track_caller]
fn assert_plan(reply: &str, plan: &str) {
    let code = reply::find_code(reply);
    assert_eq!((reply.get(code.range).unwrap().trim(), code.is_ambiguous), (plan, false));
}

#[test]
fn plan_may_be_bare_or_fenced() {
    assert_plan("return 1", "return 1");
    assert_plan("```python\nreturn 1\n```", "return 1");
    assert_plan("Here it is:\n\n```\r\nreturn 1\r\n```\r\nDone.", "return 1");
    assert_plan("```py\nreturn 1", "return 1");
    assert_plan("return 1\n```", "return 1");
    assert_plan("```python\nreturn 1\n```\nIt prints:\n```text\n1\n```", "return 1");
}

#[test]
fn reasoning_is_not_plan() {
    assert_plan("<think>perhaps {\"steps\":[]}</think>\na = f('<think>')", "a = f('<think>')");
    assert_plan("<think>\n```python\nreturn 0\n```\n</think>\n```python\nreturn 1\n```", "return 1");
    assert_plan("First this:\n```python\nreturn 0\n```\n</think>\nreturn 1", "return 1");
    assert_plan("<think>return 0\n", "");
}

#[test]
fn tags_and_fences_inside_strings_are_text() {
    for plan in ["f('</think>')", "f('''\n</think>\n''')", "f(\"\"\"\n```sh\nls\n```\n\"\"\")"] {
        assert_plan(plan, plan);
        assert_plan(&format!("```python\n{plan}\n```"), plan);
    }
}

#[test]
fn two_blocks_of_code_are_ambiguous() {
    assert!(reply::find_code("```python\na = 1\n```\nthen\n```python\nreturn a\n```").is_ambiguous);
}
