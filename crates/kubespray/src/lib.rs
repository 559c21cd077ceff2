//! Ansible's inventory language, and Kubespray's variables as a spec.
