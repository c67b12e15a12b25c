//! Admission webhooks that look after their own certificates.
