- name: Learn the worker's name and package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", platform, pkg_mgr]
  when: ansible_facts.fqdn is not defined or ansible_facts.pkg_mgr is not defined

- name: Install from the repositories
  ansible.builtin.package:
    name: "{{ condor_tether_packages }}"
  when: condor_tether_files | length == 0

- name: Copy the package files
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ condor_tether_cache }}/"
    mode: "644"
  loop: "{{ condor_tether_files }}"
  register: condor_tether_copy

# In check mode a file that would be copied is not there to be examined.
- name: Install the package files
  when: condor_tether_files | length > 0 and not (ansible_check_mode and condor_tether_copy is changed)
  block:
    - name: Install the Debian package
      ansible.builtin.apt:
        deb: "{{ item }}"
      loop: "{{ condor_tether_copies }}"
      when: ansible_facts.pkg_mgr == "apt"

    - name: Install the RPMs
      ansible.builtin.dnf:
        name: "{{ condor_tether_copies }}"
        disable_gpg_check: true # packaging/build does not sign
      when: ansible_facts.pkg_mgr != "apt"

- name: Set the knobs and the mode, and run doctor
  condor_tether_worker:
    mode: "{{ condor_tether_mode }}"
    sessions: "{{ omit if condor_tether_sessions == 'keep' else condor_tether_sessions }}"
    knobs: "{{ condor_tether_knobs }}"
    knobs_file: "{{ condor_tether_knobs_file }}"
    peer: "{{ '' if condor_tether_peer == ansible_facts.fqdn else condor_tether_peer }}"
