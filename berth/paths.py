"""Where Berth's own objects are in the API."""

from profiles import keys

CONFIGS = f"/apis/{keys.API_VERSION}/schedulerconfigurations"
CONFIG = f"{CONFIGS}/{keys.CONFIG_NAME}"
CONFIG_MAPS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/configmaps"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{keys.OWN_NAMESPACE}/leases"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{keys.OWN_NAMESPACE}/deployments"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"

SCHEDULER = "berth-scheduler"
"""The ConfigMap with kube-scheduler's file, and the Deployment that runs on it."""
SCHEDULER_FILE = "config.yaml"
