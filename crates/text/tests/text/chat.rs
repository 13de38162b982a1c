use serde_json::json;
use wgsparse_gpu::Result;
use wgsparse_text::Message;

use crate::{Scratch, assert_fails, expected, open};

const FILE: &str = "chat_template.jinja";

fn messages() -> Vec<Message> {
    expected().messages.into_iter().map(|(role, content)| Message::new(role, content)).collect()
}

fn chat(scratch: &Scratch) -> Result<String> {
    let tokenizer = scratch.open().expect("no template keeps a tokenizer from opening");
    assert_eq!(tokenizer.encode("", true).unwrap(), [1]);
    tokenizer.render_chat(&messages())
}

fn render(template: &str) -> Result<String> {
    chat(&Scratch::of("spm").write(FILE, template))
}

fn configured(template: serde_json::Value) -> Scratch {
    Scratch::of("spm").edit("tokenizer_config.json", |config| config["chat_template"] = template)
}

#[test]
fn chats_are_those_of_transformers() {
    let chats = expected().chats;
    for (template, text) in &chats {
        assert_eq!(&render(template).unwrap(), text, "{template}");
        assert_eq!(
            &render(&format!("\u{feff}{template}")).unwrap(),
            text,
            "with a byte order mark: {template}"
        );
    }
    for name in ["spm", "spm.gguf"] {
        assert_eq!(open(name).render_chat(&messages()).unwrap(), chats[0].1, "{name}");
    }
}

#[test]
fn the_default_template_is_found_in_each_place() {
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]);
    let older = |scratch: Scratch| scratch.write("chat_template.json", r#"{"chat_template": "older"}"#);
    assert_eq!(chat(&older(configured(named))).unwrap(), "named");
    assert_eq!(chat(&older(configured(json!(null)))).unwrap(), "older");
    assert_fails(chat(&configured(json!(null))), &["has no chat template"]);
    let unnamed = json!([{"name": "rag", "template": "rag"}]);
    assert_fails(chat(&configured(unnamed)), &["tokenizer_config.json", "`default`", "rag"]);
    assert_fails(chat(&configured(json!(3))), &["tokenizer_config.json", "`chat_template`"]);
    assert_fails(
        chat(&configured(json!(null)).write("chat_template.json", "{")),
        &["chat_template.json", "cut short"],
    );
}

#[test]
fn a_failing_template_says_why() {
    for (template, problem) in [
        ("a\n{% if %}", "has a syntax error in its line 2"),
        ("{{ raise_exception('Roles must\\nalternate') }}", "refuses the messages: Roles must alternate"),
        ("{% macro f() %}{{ raise_exception('No') }}{% endmacro %}{{ f() }}", "refuses the messages: No"),
        ("{{ messages[9].content.x }}", "failed in its line 1: undefined value"),
        ("{{ 1 | nonsense }}", "nonsense"),
        ("{{ missing | tojson }}", "tojson"),
        ("{% include 'tokenizer.json' %}", "not found"),
        (" \n", "is empty"),
    ] {
        assert_fails(render(template), &[FILE, problem]);
    }
    assert_fails(open("spm").render_chat(&[]), &["at least one message"]);
}

#[test]
fn an_endless_or_huge_template_is_stopped() {
    let doubling =
        "{% set ns = namespace(s='ab') %}{% for i in range(60) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}";
    for (template, problem) in [
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "too much time"),
        ("{% set s = 'a' * 999999 %}{% for i in range(99999) %}{{ s }}{% endfor %}", "too much time"),
        (doubling, "too much time"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion limit"),
        (
            "{% set ns = namespace(a=[]) %}{% for i in range(99) %}{% set ns.a = [ns.a] %}{% endfor %}{{ ns.a | tojson }}",
            "too large",
        ),
        (&format!("{{{{ {} }}}}", "(".repeat(9999)), "syntax error"),
        (&"a".repeat(2 << 20), "at most 262144"),
        (&format!("{{{{ a{} }}}}", ".b".repeat(131_000)), "undefined value"),
    ] {
        assert_fails(render(template), &[FILE, problem]);
    }
}

#[test]
fn a_long_chat_is_not_stopped() {
    let messages = vec![Message::new("user", "a".repeat(1000)); 5000];
    let text = open("spm").render_chat(&messages).unwrap();
    assert_eq!(text.matches("</s>").count(), 5000);
}
