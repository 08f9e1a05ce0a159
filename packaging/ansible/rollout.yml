# Rolls condor-tether out in batches, and stops at the first worker that fails or cannot be reached.
# roles/condor_tether/defaults/main.yml has the role's variables.
- name: Roll out condor-tether
  hosts: "{{ condor_tether_hosts | default('workers') }}"
  become: true
  gather_facts: false
  serial: "{{ condor_tether_batches | default([1, '10%', '25%']) }}"
  any_errors_fatal: true
  roles:
    - condor_tether
