condor_tether_cache: /var/cache/condor-tether
condor_tether_copies: "{{ condor_tether_files | map('basename') | map('regex_replace', '^', condor_tether_cache ~ '/') | list }}"
