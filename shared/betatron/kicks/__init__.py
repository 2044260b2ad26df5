"""From the turns that a ring's BPMs recorded after a kick, to tunes, phases, coupling and dispersion.

`single/` analyses each kick by itself, with no model. `combined/` puts the kicks on a model and averages them.
`betatron.analyse_kicks` does both. docs/kicks.md gives the method.
"""
