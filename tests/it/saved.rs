//! `planrail save`, saved plans as tools, and `tools --learn`. The models are scripted.

use insta::assert_snapshot;
use serde_json::{Value as Json, json};

use crate::test_env::{TestEnv, as_str};

const GOAL: &str = "Price a flight from Delhi to Jaipur and 2 nights there.";
const TRIP_PLAN: &str = "fare = flight('Delhi', 'Jaipur')\nstay = hotel('Jaipur', 2)  # the room\n\
                    return f'2 nights in Jaipur cost {fare + stay}.'";
pub const STAY_PLAN: &str = "# The price of a stay, with the fare.\n\n\
                        city = param('city')\nnights = param('nights', 1)  # how long\n\
                        if nights == 0:\n    return 0\nreturn flight('Delhi', city) + hotel(city, nights)\n";

fn save_plan(env: &TestEnv, outcome: &Json) -> String {
    env.run(&["save", as_str(&outcome["run"]), "--output", "saved.py"]).assert_exit(0);
    env.read_file("saved.py")
}

fn run_saved_plan(env: &TestEnv, flags: &[&str]) -> Json {
    env.run_json(&[&["run", "--plan", "saved.py"], flags].concat(), 0)
}

pub fn create_env_with_plans(plans: &[(&str, &str)]) -> TestEnv {
    let env = plans.iter().fold(TestEnv::new(), |env, (name, source)| env.with_file(name, source));
    env.with_setting(&["plans"], plans.iter().map(|(name, _)| *name).collect())
}

#[test]
fn saved_plan_parameterizes_goal_literals_and_requires_no_model() {
    let env = TestEnv::new().with_model([TRIP_PLAN]);
    let done = env.run_json(&["run", GOAL], 0);
    assert_snapshot!(save_plan(&env, &done), @r#"
    # Price a flight from Delhi to Jaipur and 2 nights there.

    origin = param("origin", "Delhi")
    to = param("to", "Jaipur")
    nights = param("nights", 2)

    fare = flight(origin, to)
    stay = hotel(to, nights)  # the room
    return f"{nights} nights in {to} cost {fare + stay}."
    "#);
    assert_eq!(run_saved_plan(&env, &[])["value"], done["value"]);
    let other = run_saved_plan(&env, &["--set", "to=Udaipur", "--set", "nights=3"]);
    assert_eq!(other["answer"], "3 nights in Udaipur cost 22200.");
    assert_eq!((&other["usage"]["model_calls"], env.get_requests().len()), (&json!(0), 1));

    let duplicate = env.run(&["save", as_str(&done["run"]), "--output", "saved.py"]).assert_exit(2);
    assert!(duplicate.stderr.contains("already exists"), "{duplicate}");
}

#[test]
fn replanned_run_is_saved_without_failed_steps() {
    let first = "fare = flight('Delhi', 'Jaipur')\nstay = hotel('Udaipur', 3)\nreturn f'{fare + stay}'";
    let second = "return f'{fare + hotel(\"Jodhpur\", 3)}'";
    let env = TestEnv::empty().with_server("rig", &["--festival"]).with_model([first, second]);
    let saved = save_plan(&env, &env.run_json(&["run", "Price a short trip."], 0));
    assert!(saved.contains("replanned") && !saved.contains("Udaipur"), "{saved}");
    assert_eq!(run_saved_plan(&env, &[])["value"], "17700");
}

#[test]
fn plan_generated_from_untrusted_text_is_saved_with_warning() {
    let env = TestEnv::new().with_model(["replan('look', listing('lake'))", "return f'{echo(1)}'"]);
    let saved = save_plan(&env, &env.run_json(&["run", "Look around."], 0));
    assert!(saved.contains("Read every line before you run it"), "{saved}");
}

#[test]
fn goal_and_literals_are_escaped_in_saved_plan() {
    let env = TestEnv::new().with_model(["said = echo('a\"b{c}')\nreturn f'{said}'"]);
    let saved = save_plan(&env, &env.run_json(&["run", "Echo a\"b{c} now.\rput('k', 1)\nput('k', 2)"], 0));
    assert!(saved.contains("param("), "{saved}");
    assert_eq!(run_saved_plan(&env, &[])["value"], "a\"b{c}");
    assert_eq!(env.get_calls_to("put"), [""; 0]);
}

#[test]
fn failed_run_cannot_be_saved() {
    let env = TestEnv::new().with_plan("return hotel('Goa', 1)");
    let failed = env.run_plan(&[], 1);
    let rejected = env.run(&["save", as_str(&failed["run"]), "--output", "saved.py"]).assert_exit(2);
    assert!(rejected.stderr.contains("cannot be saved") && !env.get_path("saved.py").exists(), "{rejected}");
}

#[test]
fn planner_can_call_saved_plans_within_run() {
    let plan =
        "return f'{[stay(c, n) for c, n in [(\"Jaipur\", 0), (\"Udaipur\", 2)]] + [stay(\"Jodhpur\")]}'";
    let env = create_env_with_plans(&[("stay.py", STAY_PLAN)]).with_model([plan]);
    let done = env.run_json(&["run", "Price some stays."], 0);
    assert_eq!((&done["value"], &done["usage"]["tool_calls"]), (&json!("[0, 16200, 8700]"), &json!(4)));
    let prompt = env.get_requests()[0]["messages"][0]["content"].clone();
    assert_snapshot!(as_str(&prompt).split_once("\nstay(").unwrap().1, @r#"
    city: any, nights: int = 1)  # The price of a stay, with the fare.
      nights: how long
    "#);

    // Replay uses the saved plans that were recorded at the start of the run.
    let env = env.with_file("stay.py", "return 1");
    assert_eq!(env.run_json(&["replay", as_str(&done["run"])], 0)["value"], done["value"]);
}

#[test]
fn labels_rules_and_approvals_apply_inside_saved_plan() {
    let env = create_env_with_plans(&[("notify.py", "return send_email(param('to'), 'hello')")]);
    let env = env.with_allowed_tool("send_email");
    let env = env.with_plan("notify('me@example.com')\nnotify(listing('lake').contact)");
    env.run_plan(&["--rule", "len(calls('send_email')) <= 1"], 2);
    let waiting = env.run_plan(&[], 3);
    assert_eq!(waiting["waiting"][0]["args"]["to"], "owner@example.net");
    assert_eq!(env.get_calls_to("send_email").len(), 1);
}

#[test]
fn saved_plan_errors_name_their_cause() {
    let env = create_env_with_plans(&[
        ("stay.py", STAY_PLAN),
        ("round.py", "return plans.round()"),
        ("odd.py", "return hotl()"),
    ]);
    let errors =
        ["stay()", "stay('Goa', 'two')", "stay(**{'city': 'Goa'})", "plans.round()", "odd()"].map(|plan| {
            std::fs::write(env.get_path("plan.py"), plan).unwrap();
            as_str(&env.run_json(&["check", "plan.py"], 2)["errors"][0]["message"]).to_owned()
        });
    assert_snapshot!(errors.join("\n"), @r#"
    `stay` needs the argument `city`
    the argument `nights` of `stay` must be int, not str
    a saved plan cannot take `*` or `**`
    the saved plan `round` is refused at line 1: the saved plan `round` calls itself
    the saved plan `odd` is refused at line 1: unknown tool `hotl`
    "#);
    let env = env.with_setting(&["plans"], json!(["absent.py"]));
    assert!(as_str(&env.run_plan(&[], 2)["error"]).contains("absent.py` cannot be read"));
}

#[test]
fn learned_schemas_omit_values_and_are_sent_to_planner() {
    let env = TestEnv::new().with_plan("return [order(o.id) for o in list_orders(3)] + [listing('lake')]");
    env.run_plan(&[], 0);
    assert_eq!(env.run_json(&["tools", "--learn"], 0)["saved"], false);
    assert!(env.read_config()["tools"].is_null());

    let learned = env.run_json(&["tools", "--learn", "--yes"], 0);
    let signatures = learned["proposal"].as_array().unwrap().iter().map(|tool| as_str(&tool["signature"]));
    assert_snapshot!(signatures.collect::<Vec<_>>().join("\n"), @r#"
    list_orders(count: int) -> [{customer: str, id: int}]
    order(id: int) -> {id: int, late: bool, notes: str, total: int}
    listing(name: str) -> {str: str}
    "#);
    assert!(!env.read_file("planrail.json").contains("OWNER-TEXT"));
    let env = env.with_model(["return f'{order(1).total}'"]);
    env.run_json(&["run", "What is order 1's total?"], 0);
    assert!(env.get_requests()[0].to_string().contains("order(id: int) -> {id: int, late: bool"));
}

#[test]
fn schema_is_proposed_only_if_every_result_contradicts_the_known_one() {
    for (field, expected_proposal_count) in [("total", 0), ("details", 1)] {
        let returns = json!({"type": "object", "properties": {field: {}}});
        let env = TestEnv::new().with_plan("return order(1)");
        let env = env.with_setting(&["tools", "rig.order"], json!({"returns": returns}));
        env.run_plan(&[], 0);
        let proposal = &env.run_json(&["tools", "--learn"], 0)["proposal"];
        assert_eq!(proposal.as_array().map_or(0, Vec::len), expected_proposal_count, "{field}");
    }
}

#[test]
fn allow_flag_rejects_unknown_tool() {
    let env = TestEnv::new().with_plan("put('k', 1)");
    let rejected = env.run_plan(&["--allow", "putt"], 2);
    assert_eq!(rejected["error"], "there is no tool `putt` to allow; did you mean `put`?");
}
