"""Joins the files of the report's page, and writes it as a C++ source for the build."""

import base64
import hashlib
import sys
from pathlib import Path

DELIMITER = "optap_page"


def permit(text: str) -> str:
    """Its entry in the Content-Security-Policy, which lets nothing else in the page run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def make_page(files: list[Path]) -> str:
    def texts(suffix: str) -> list[str]:
        return [file.read_text(encoding="utf-8") for file in files if file.suffix == suffix]

    (page,) = texts(".html")
    style, script = "\n".join(texts(".css")), "\n".join(texts(".js"))
    parts = {
        "style_hash": permit(style),
        "script_hash": permit(script),
        "style": f"<style>{style}</style>",
        "script": f'<script type="module">{script}</script>',
    }
    for name, part in parts.items():
        page = page.replace(f"{{{{{name}}}}}", part)
    return page


def main() -> None:
    output, *files = map(Path, sys.argv[1:])
    before, after = make_page(files).split("{{data}}")
    output.write_text(
        '#include "tools/report/embedded_html.hpp"\n'
        + "".join(
            f'const std::string_view optap::report::{name} = R"{DELIMITER}({text}){DELIMITER}";\n'
            for name, text in (("kPageBeforeData", before), ("kPageAfterData", after))
        ),
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
