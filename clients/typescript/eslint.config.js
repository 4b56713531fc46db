import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist"] },
  typescript.configs.strict,
  typescript.configs.stylistic,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["src/**"], rules: { "@typescript-eslint/explicit-module-boundary-types": "error" } },
);
