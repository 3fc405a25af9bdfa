//! Model sources and load errors.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::thread;

use candle_core::Device;
use candle_core::quantized::gguf_file::{self, Content, Value};
use planrail_local::{Engine, LoadOptions};
use serde_json::{Value as Json, json};
use tempfile::tempdir;

use crate::{MODEL, create_options, create_request, generate_reply, lock_engine};

fn find_quantized_model() -> PathBuf {
    drop(lock_engine());
    let mut files =
        fs::read_dir(create_options().cache_directory).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|ending| ending == "gguf")).unwrap()
}

fn assert_same_reply_as_original(path: &Path, options: &LoadOptions) {
    let request = create_request("In 2024, what was the capital of France?");
    let loaded = generate_reply(&mut Engine::load(path.to_str().unwrap(), options).unwrap(), &request);
    let original = generate_reply(&mut lock_engine(), &request);
    assert!(loaded.turn.text.contains("Paris"), "{loaded:?}");
    assert_eq!(loaded.tokens.input, original.tokens.input);
}

fn get_load_error(name: impl AsRef<Path>, hub_url: Option<String>) -> String {
    let cache = tempdir().unwrap();
    let options = LoadOptions { cache_directory: cache.path().into(), context: None, hub_url };
    Engine::load(name.as_ref().to_str().unwrap(), &options).err().unwrap().to_string()
}

/// Starts a hub that responds with the status and body that `reply` returns for each request line.
fn start_mock_hub(reply: fn(&str) -> (u16, &'static str)) -> Option<String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = reply(head.first().unwrap());
            // Status 0 drops the connection.
            if status != 0 {
                let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
                write!(stream, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").unwrap();
            }
        }
    });
    Some(format!("http://{address}"))
}

#[test]
fn gguf_with_llama_cpp_tokenizer_fields_loads_from_a_directory() {
    // The three styles split the test's prompt alike.
    for style in ["smollm", "qwen2", "llama-bpe"] {
        let directory = tempdir().unwrap();
        fs::write(directory.path().join("model.gguf"), build_gguf_with_tokenizer_fields(style)).unwrap();
        assert_same_reply_as_original(directory.path(), &create_options());
    }
}

/// The test model, with its tokenizer stored as llama.cpp stores one.
fn build_gguf_with_tokenizer_fields(style: &str) -> Vec<u8> {
    let mut file = BufReader::new(File::open(find_quantized_model()).unwrap());
    let mut content = Content::read(&mut file).unwrap();
    let tokenizer = content.metadata.remove("tokenizer.huggingface.json").unwrap();
    let tokenizer: Json = serde_json::from_str(tokenizer.to_string().unwrap()).unwrap();
    let mut tokens: Vec<_> = tokenizer["model"]["vocab"].as_object().unwrap().iter().collect();
    tokens.sort_by_key(|(_, id)| id.as_u64());
    let controls = tokenizer["added_tokens"].as_array().unwrap().len();
    let kinds = (0..tokens.len()).map(|id| Value::I32(if id < controls { 3 } else { 1 }));
    let text = |text: &str| Value::String(text.into());
    let merges =
        tokenizer["model"]["merges"].as_array().unwrap().iter().map(|pair| text(pair.as_str().unwrap()));
    let fields = [
        ("model", text("gpt2")),
        ("pre", text(style)),
        ("token_type", Value::Array(kinds.collect())),
        ("tokens", Value::Array(tokens.iter().map(|(token, _)| text(token)).collect())),
        ("merges", Value::Array(merges.collect())),
    ];
    content.metadata.extend(fields.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)));

    let names = content.tensor_infos.keys();
    let tensors: Vec<_> =
        names.map(|name| (name, content.tensor(&mut file, name, &Device::Cpu).unwrap())).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let metadata: Vec<_> = content.metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let mut bytes = Cursor::new(Vec::new());
    gguf_file::write(&mut bytes, &metadata, &tensors).unwrap();
    bytes.into_inner()
}

/// Qwen2 is Llama with another rotary layout, so the same weights must work under its name.
#[test]
fn safetensors_directory_loads_as_qwen() {
    drop(lock_engine());
    let (owner, name) = hf_hub::split_id(MODEL);
    let repo = hf_hub::HFClientSync::new().unwrap().model(owner, name);
    let directory = tempdir().unwrap();
    for file in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        fs::copy(repo.download_file().filename(file).send().unwrap(), directory.path().join(file)).unwrap();
    }
    let config = directory.path().join("config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("\"llama\"", "\"qwen2\"")).unwrap();

    assert_same_reply_as_original(
        directory.path(),
        &LoadOptions { cache_directory: directory.path().join("cache"), ..create_options() },
    );
}

#[test]
fn a_model_used_before_needs_no_network() {
    drop(lock_engine());
    Engine::load(MODEL, &LoadOptions { hub_url: start_mock_hub(|_| (0, "")), ..create_options() }).unwrap();
}

#[test]
fn hub_failures_name_their_cause() {
    let message = get_load_error("some/model", start_mock_hub(|_| (0, "")));
    assert!(message.starts_with("cannot reach the hub to download `some/model`: "), "{message}");

    let unknown = "there is no model `some/model` on the hub or on disk. If it is private, set `HF_TOKEN`";
    assert_eq!(get_load_error("some/model", start_mock_hub(|_| (401, ""))), unknown);
    assert_eq!(get_load_error("some/model", start_mock_hub(|_| (404, ""))), unknown);

    let gated = start_mock_hub(|request| match request.contains("/api/models/") {
        true => (200, r#"{"id": "some/model", "siblings": [{"rfilename": "model.gguf"}]}"#),
        false => (401, ""),
    });
    let message = get_load_error("some/model", gated);
    assert!(message.starts_with("`some/model` is gated: accept its terms"), "{message}");
}

#[test]
fn a_missing_path_is_not_looked_up_on_the_hub() {
    for name in ["./absent", "models/absent.gguf", "absent"] {
        let message = get_load_error(name, start_mock_hub(|_| (500, "")));
        assert!(message.starts_with(&format!("there is no file or directory `{name}`")), "{message}");
    }
}

#[test]
fn error_names_a_corrupt_file() {
    let contents = fs::read(find_quantized_model()).unwrap();
    let directory = tempdir().unwrap();
    let path = directory.path().join("model.gguf");
    for bytes in [b"<html>".as_slice(), &contents[..0], &contents[..1000], &contents[..contents.len() / 2]] {
        fs::write(&path, bytes).unwrap();
        let message = get_load_error(&path, None);
        assert!(message.starts_with(&format!("`{}` is corrupt", path.display())), "{message}");
    }
}

#[test]
fn unsupported_architecture_is_rejected() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("config.json"), json!({"model_type": "gpt2"}).to_string()).unwrap();
    fs::write(directory.path().join("model.safetensors"), "").unwrap();
    assert_eq!(
        get_load_error(directory.path(), None),
        "the architecture `gpt2` is not supported: the embedded model runs Llama, Qwen2 and Qwen3 chat models"
    );
}
