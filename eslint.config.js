import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "web/bindings"] },
  js.configs.recommended,
  { files: ["web/static/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  // Some of their functions run in the page or its worker.
  { files: ["web/tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser, ...globals.worker } } },
];
