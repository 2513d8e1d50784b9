apiVersion: v2
name: berth
description: Quotas, priorities and rack-aware gangs for an unmodified kube-scheduler
type: application
version: 0.2.0
appVersion: 0.2.0
# The first with ValidatingAdmissionPolicy v1. The suffix lets managed clusters' versions in.
kubeVersion: ">=1.30.0-0"
