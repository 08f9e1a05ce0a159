argument_specs:
  main:
    short_description: Install condor-tether on a worker, set it up, and check it with `doctor`
    options:
      condor_tether_files: {type: list, elements: str}
      condor_tether_packages: {type: list, elements: str}
      condor_tether_mode: {type: str, choices: [keep, audit, enforce]}
      condor_tether_sessions: {type: raw}
      condor_tether_knobs: {type: dict}
      condor_tether_knobs_file: {type: str}
      condor_tether_peer: {type: str}
