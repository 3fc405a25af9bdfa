//! Images and PDFs in each dialect, and models that cannot read them.

use planrail_models::{Attachment, Message, ModelRequest};
use serde_json::json;

use super::mock::*;
use super::tools::{build_call_events, create_tool_loop_request, parse_turn};
use super::wire::*;

pub fn create_files_message(mime_types: &[&str]) -> Message {
    let create_file = |mime_type: &&str| Attachment {
        name: "file 1".into(),
        mime_type: (*mime_type).into(),
        data: "QUJD".into(),
    };
    Message::Files { text: "What is it?".into(), files: mime_types.iter().map(create_file).collect() }
}

fn create_files_request(mime_type: &str) -> ModelRequest {
    ModelRequest { messages: vec![create_files_message(&[mime_type])], ..create_request() }
}

#[tokio::test]
async fn an_image_is_sent_in_each_dialects_format() {
    let url = "data:image/png;base64,QUJD";
    let source = json!({"type": "base64", "media_type": "image/png", "data": "QUJD"});
    for (dialect, pointer, expected) in [
        ("openai", "/messages/1/content/1", json!({"type": "image_url", "image_url": {"url": url}})),
        (
            "openai-responses",
            "/input/1/content/1",
            json!({"type": "input_image", "image_url": url, "detail": "auto"}),
        ),
        ("anthropic", "/messages/0/content/1", json!({"type": "image", "source": source})),
        ("gemini", "/contents/0/parts/1", json!({"inlineData": {"mimeType": "image/png", "data": "QUJD"}})),
        ("ollama", "/messages/1", json!({"role": "user", "content": "What is it?", "images": ["QUJD"]})),
    ] {
        let mock = Mock::new(dialect, [create_greeting(dialect)]).await;
        mock.expect_reply(&create_files_request("image/png")).await;
        assert_eq!(mock.get_values(pointer), json!([expected]), "{dialect}");
    }
}

#[tokio::test]
async fn gemini_gets_an_image_apart_from_function_responses() {
    let mut request = create_tool_loop_request(parse_turn("gemini", build_call_events("gemini")).await);
    request.messages.push(create_files_message(&["image/png"]));
    let mock = Mock::new("gemini", [create_greeting("gemini")]).await;
    mock.expect_reply(&request).await;
    let responses = mock.get_values("/contents/2/parts");
    assert!(responses[0].as_array().unwrap().iter().all(|part| part.get("functionResponse").is_some()));
    assert_eq!(mock.get_values("/contents/3/parts/1/inlineData/data"), json!(["QUJD"]));
}

#[tokio::test]
async fn a_rejected_image_gives_a_hint_and_no_retry() {
    for (status, message) in [
        (400, "Multimodal data provided, but model does not support multimodal requests."),
        (
            500,
            "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
        ),
        (404, "No endpoints found that support image input"),
        (400, "messages[1].content must be a string"),
    ] {
        let mock = Mock::new("openai", [Reply::error(status, json!({"message": message}))]).await;
        let error = mock.expect_error(&create_files_request("image/png")).await.to_string();
        assert!(error.contains(message) && error.contains("set its `vision` to false"), "{error}");
        assert_eq!(mock.get_requests().len(), 1);
    }
}

#[tokio::test]
async fn ollama_rejects_a_pdf_before_the_request() {
    let mock = Mock::new("ollama", []).await;
    let error = mock.expect_error(&create_files_request("application/pdf")).await.to_string();
    assert!(error.contains("cannot read a PDF") && mock.get_requests().is_empty(), "{error}");
}

#[tokio::test]
async fn a_model_without_vision_is_told_that_files_are_omitted() {
    let mock = Mock::with_settings("openai", json!({"vision": false}), [create_greeting("openai")]).await;
    mock.expect_reply(&create_files_request("image/png")).await;
    let expected =
        "The attached images and PDFs are not shown, because this model cannot see them.\nWhat is it?";
    assert_eq!(mock.get_values("/messages/1/content"), json!([expected]));
}
