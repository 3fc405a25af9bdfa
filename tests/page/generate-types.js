// Prints the page's types.d.ts: the response schemas of the OpenAPI document, as global TypeScript types.

import { compile } from "json-schema-to-typescript";
import document from "../../crates/planrail-server/src/http/openapi.json" with { type: "json" };

const { schemas } = document.components;
for (const [title, schema] of Object.entries(schemas)) schema.title = title;

// The page requests `quoted=true`, which turns these fields into JSON text.
schemas.Question.properties.args = schemas.CallReport.properties.args = { tsType: "Json" };
schemas.Outcome.properties.value = schemas.RunState.properties.value = { tsType: "Json | null" };
schemas.DecisionRecord.properties.args = schemas.DecisionRecord.properties.original_args = { tsType: "Json" };
schemas.CallReport.properties.result = { tsType: "Json | null" };

const roots = ["Identity", "RunReport", "RunState", "RunSummary"];
const properties = Object.fromEntries(roots.map((name) => [name, { $ref: `#/components/schemas/${name}` }]));
const types = await compile({ properties, components: { schemas } }, "ApiResponses", {
  bannerComment: "// Generated from http/openapi.json by `UPDATE_SCHEMA=1 scripts/test-page`. Do not edit.",
  additionalProperties: false,
});
process.stdout.write(types.replaceAll(/^export /gm, ""));
