// Builds the files in widget/static/. They are committed, so that installing needs no Node.
import { readFile, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../bqflow_widget/widget/static";

await build({
  entryPoints: {
    loader: "src/loader.ts",
    app: "src/app.ts",
    editor: "src/editor.ts",
    html: "src/html.ts",
    textbox: "src/textbox.ts",
    style: "styles/index.css",
  },
  outdir,
  bundle: true,
  format: "esm",
  minify: true,
  legalComments: "eof",
  logLevel: "warning",
});

const { dependencies } = JSON.parse(await readFile("package.json", "utf8"));
const licences = await Promise.all(
  Object.entries(dependencies).map(async ([name, version]) => {
    const text = await readFile(`node_modules/${name}/LICENSE`, "utf8");
    return `app.js contains ${name} ${version}, under this licence:\n\n${text.trim()}\n`;
  }),
);
await writeFile(`${outdir}/LICENSES.txt`, licences.join("\n"));
