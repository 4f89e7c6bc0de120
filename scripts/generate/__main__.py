"""Write the generated files again: python -m scripts.generate"""

from scripts.generate import MAKERS, ROOT

for name, make in MAKERS.items():
    (ROOT / name).write_text(make(), encoding="utf-8", newline="\n")
