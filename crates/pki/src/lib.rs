//! Authorities, certificates and the cluster's keys.
