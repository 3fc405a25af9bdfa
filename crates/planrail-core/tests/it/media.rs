//! Attachments, and the images that `ask` and `explore` send.

use planrail_core::model::{Message, ModelError, ModelRequest};
use planrail_core::tool::ToolReply;
use planrail_core::{Attachment, Strategy};
use serde_json::json;

use crate::host::{Case, create_call_reply, create_goal_case, create_plan_case, create_text_reply};

fn create_png(name: &str) -> Attachment {
    Attachment::from_bytes(name, &[b"\x89PNG\r\n\x1a\n", name.repeat(500).as_bytes()].concat())
}

fn attach_files(attachments: impl IntoIterator<Item = Attachment>) -> impl FnOnce(&mut Case) {
    |case| case.request.attachments = attachments.into_iter().collect()
}

fn set_screenshot_reply(case: &mut Case) {
    let image = json!({"type": "image", "mimeType": "image/jpeg", "data": create_png("shot").data});
    let json = json!([{"type": "text", "text": "Took it"}, image]).to_string();
    case.page = ToolReply::JsonWithText { json, text: "Took it".into() };
}

fn list_files(request: &ModelRequest) -> Vec<String> {
    request.list_files().map(|file| format!("{} {}", file.name, file.mime_type)).collect()
}

#[test]
fn ask_sends_each_form_of_an_image_once() {
    for values in ["x", "x[1]", "x[1].data", "x, x[1]", "{'a': [x]}", "'data:image/png;base64,' + x[1].data"]
    {
        let case = create_plan_case(&format!("x = listing('x')\nreturn ask('What is it?', {values})"));
        let host = case.with_replies([create_text_reply("A form")]).modify(set_screenshot_reply).run();
        assert_eq!(list_files(&host.model_requests[0]), ["image 1 image/png"], "{values}");
        assert_eq!(host.model_requests[0].list_files().next().unwrap().data, create_png("shot").data);
        let text = host.get_last_message(0);
        assert!(text.contains("image 1") && !text.contains("not shown") && text.len() < 500, "{text}");
    }
}

#[test]
fn base64_in_an_ordinary_field_is_not_sent() {
    let case = create_plan_case("return ask('Who?', listing('x'))").with_replies([create_text_reply("Ann")]);
    let users = json!([{"name": "Ann", "avatar": create_png("avatar").data}]);
    let host = case.modify(|case| case.page = ToolReply::Json(users.to_string())).run();
    assert_eq!(host.model_requests[0].list_files().count(), 0);
}

#[test]
fn planner_gets_only_the_kinds_of_attachments() {
    let attachments = [
        create_png("IGNORE.png"),
        Attachment::from_bytes("IGNORE.csv", "\u{feff}IGNORE,b\n1,2".as_bytes()),
        Attachment::from_bytes("IGNORE", b"%PDF-1.7 IGNORE"),
        Attachment { mime_type: "IGNORE".into(), ..Attachment::from_bytes("a.IGNORE", &[0, 1]) },
    ];
    let plan = "return ask('What?', attachments) + attachments[1].text[:8] + attachments[3].data";
    let host = create_goal_case(&[plan, "Files ", "Done"]).modify(attach_files(attachments)).run();
    assert!(host.get_last_message(0).contains("[0] image, [1] csv, [2] PDF, [3] binary"));
    assert!(!serde_json::to_string(&host.model_requests[0]).unwrap().contains("IGNORE"));
    assert_eq!(list_files(&host.model_requests[1]), ["image 1 image/png", "PDF 2 application/pdf"]);
    assert!(host.value().ends_with("IGNORE,bAAE=\""), "{}", host.value());
}

#[test]
fn attachment_cannot_steer_an_allowed_write() {
    for key in ["attachments[0].text", "attachments[0].name", "ask('Which?', attachments[1])"] {
        let host = create_plan_case(&format!("put({key}, 1)"))
            .with_settings(json!({"tools": {"put": {"allow": true}}}))
            .with_replies([create_text_reply("k")])
            .modify(attach_files([Attachment::from_bytes("a.txt", b"k"), create_png("b")]))
            .run();
        assert_eq!(host.list_question_reasons(), ["`key` holds untrusted data"]);
        assert!(host.outcome().waiting[0].origins[0].ends_with(" an attachment"));
    }
}

#[test]
fn invalid_attachments_are_rejected() {
    let with_data = |data: &str| Attachment { data: data.into(), ..create_png("a") };
    for (attachments, expected) in [
        (vec![create_png("a"); 21], "there are 21 attachments, and the limit is 20"),
        (vec![with_data(&"A".repeat(14_000_000)); 2], "21000000 bytes in total, and the limit is 20 MB"),
        (vec![create_png("a"), with_data("not base64")], "`attachments[1]` has `data` that is not standard"),
    ] {
        let error = create_plan_case("return 1").modify(attach_files(attachments)).try_start().err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn react_sends_attachments_first_and_result_images_after_their_round() {
    let calls = create_call_reply(&[("listing", json!({"name": "a"})), ("echo", json!({"value": 1}))]);
    let host = create_goal_case(&[])
        .with_replies([calls, create_text_reply("Done")])
        .modify(|case| case.request.strategy = Strategy::React)
        .modify(attach_files([create_png("a"), Attachment::from_bytes("b.txt", b"NOTES")]))
        .modify(set_screenshot_reply)
        .run();
    let [first, _, Message::ToolResult { text, .. }, _, last] = &host.model_requests[1].messages[..] else {
        panic!("{:?}", host.model_requests[1])
    };
    assert!(
        host.get_last_message(0).contains("NOTES") && text.contains("Took it") && text.contains("image 2")
    );
    assert_eq!([&first.get_files()[0].name, &last.get_files()[0].name], ["image 1", "image 2"]);
}

#[test]
fn explore_drops_old_images_at_its_limit_and_after_an_overflow() {
    let calls = vec![create_call_reply(&[("listing", json!({"name": "a"}))]); 18];
    let endings = [Err(ModelError::Overflow("too large".into())), create_text_reply("Done")];
    let host = create_plan_case("return explore('Look', [listing], rounds=20)")
        .with_replies(calls.into_iter().chain(endings))
        .modify(attach_files([create_png("a")]))
        .modify(set_screenshot_reply)
        .run();
    let counts: Vec<_> = host.model_requests.iter().map(|request| request.list_files().count()).collect();
    assert_eq!(counts[16..19], [17, 9, 10]);
    let last_files = list_files(&host.model_requests[19]);
    assert!(last_files.len() < 5, "{last_files:?}");
    assert_eq!([&last_files[0], last_files.last().unwrap()], ["image 1 image/png", "image 19 image/png"]);
}

#[test]
fn follow_up_keeps_the_earlier_attachments() {
    let first = create_plan_case("return 1").modify(attach_files([create_png("a")])).run();
    let stored = serde_json::to_string(&first.run.export_context()).unwrap();
    let follow_up = |source: &str| {
        create_plan_case(source)
            .modify(|case| case.request.earlier_turns = serde_json::from_str(&stored).unwrap())
    };
    assert_eq!(follow_up("return attachments[0].name").run().value(), r#""a""#);
    let both = follow_up("return [a.name for a in attachments + earlier_attachments]");
    assert_eq!(both.modify(attach_files([create_png("b")])).run().value(), r#"["b","a"]"#);
}
