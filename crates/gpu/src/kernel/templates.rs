//! The templates that kernels are rendered from.

use minijinja::{Environment, UndefinedBehavior};
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use crate::Context;
use crate::kernel::suffix::suffixed;

/// The embedded templates, and any that replace them.
pub(crate) struct Templates {
    pub environment: Environment<'static>,
    pub replaced: BTreeMap<String, String>,
}

impl Templates {
    pub fn embedded() -> Arc<Self> {
        static EMBEDDED: LazyLock<Arc<Templates>> = LazyLock::new(|| Templates::new(BTreeMap::new()));
        Arc::clone(&EMBEDDED)
    }

    fn new(replaced: BTreeMap<String, String>) -> Arc<Self> {
        let mut environment = Environment::new();
        let mut syntax = minijinja::syntax::SyntaxConfig::builder();
        syntax.line_statement_prefix("#").keep_trailing_newline(true);
        environment.set_syntax(syntax.build().expect("the delimiters are distinct"));
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.add_filter("suffixed", suffixed);
        let own = replaced.clone();
        environment.set_loader(move |path| {
            Ok(own.get(path).cloned().or_else(|| wgsparse_shaders::template(path).map(String::from)))
        });
        Arc::new(Self { environment, replaced })
    }
}

impl Context {
    /// The same device, with `text` in place of the embedded template at `path`. It is trusted like that one.
    #[doc(hidden)]
    pub fn with_template(&self, path: &str, text: impl Into<String>) -> Self {
        let mut replaced = self.templates.replaced.clone();
        replaced.insert(path.into(), text.into());
        let mut context = self.clone();
        context.templates = Templates::new(replaced);
        context
    }
}
