#pragma once

namespace tw::report {

/// A pattern for `markup`, so its braces are doubled.
constexpr const char* kStyleSheet = R"(
:root {{ color-scheme: light dark; --ink: #1d2430; --soft: #5b6675; --rule: #dfe3e9; --paper: #fff;
  --well: #f5f6f8; --accent: #1f62c9; --roof: #b4531a }}
@media (prefers-color-scheme: dark) {{
  :root {{ --ink: #e4e8ee; --soft: #9aa5b4; --rule: #333b47; --paper: #14181e; --well: #1d232b;
    --accent: #6ea8ff; --roof: #f0a067 }} }}
body {{ font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1000px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid var(--rule) }}
h3 {{ margin: 1.8rem 0 0 }}
p {{ margin: .2rem 0 .7rem; color: var(--soft) }}
a {{ color: var(--accent); text-decoration: none }}
table {{ border-collapse: collapse; width: 100% }}
th {{ color: var(--soft); font-weight: 500 }}
th, td {{ padding: .2rem .5rem; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: nowrap; font-variant-numeric: tabular-nums }}
.text {{ text-align: left; white-space: normal }}
.track {{ width: 18% }}
.bar {{ height: .7rem; background: var(--accent) }}
.beside {{ display: flex; flex-wrap: wrap; gap: 1.5rem; align-items: flex-start }}
.beside > table, .beside > p {{ flex: 1 1 16rem; width: auto }}
pre {{ background: var(--well); padding: .7rem; overflow: auto; max-height: 26rem; font-size: 13px }}
summary {{ cursor: pointer; color: var(--accent) }}
svg {{ max-width: 100%; font-size: 12px; fill: var(--soft) }}
polyline {{ fill: none; stroke-width: 2 }}
.grid {{ stroke: var(--rule); stroke-width: 1 }}
.best {{ stroke: var(--accent) }}
.roof {{ stroke: var(--roof) }}
.other {{ stroke: var(--soft); stroke-width: 1.2; stroke-dasharray: 5 4 }}
.dot circle {{ fill: var(--accent); stroke: var(--paper) }}
.dot text {{ fill: var(--paper); font-size: 10px }}
)";

}  // namespace tw::report
