"""From the turns that a ring's BPMs recorded after a kick, to tunes, phases, coupling and dispersion.

`single/` analyses each kick by itself, with no model. `combined/` averages the kicks on a model.
`betatron.analyse_kicks` does both. docs/kicks.md gives the method.
"""
