"""Find the errors hidden in the built-in collider, and write the correction. Run `betatron example` first."""

from pathlib import Path

import betatron

result = betatron.find_magnet_errors(["collider"], ["example/b1", "example/b2"])
for suspect in result.summary.suspects:
    print(f"{suspect.name} is off by {suspect.error:+.2%} ± {suspect.sigma:.2%}")
for reading in result.summary.rejected:
    print(f"{reading.name}, {reading.quantity}: {reading.reason}")
result.write(Path("errors"))
print("The correction is in errors/correction, and the plots in errors/report.html")
