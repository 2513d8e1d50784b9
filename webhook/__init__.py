"""The mutating webhook: AdmissionReview in, JSON Patch out. It reserves nothing."""
