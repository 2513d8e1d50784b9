"""The names and API paths of Berth's own objects."""

from profiles import keys

CONFIGS = f"/apis/{keys.API_VERSION}/schedulerconfigurations"
CONFIG = f"{CONFIGS}/{keys.CONFIG_NAME}"
CONFIG_MAPS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/configmaps"
PODS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/pods"
SECRETS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/secrets"
SERVICES = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/services"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{keys.OWN_NAMESPACE}/leases"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{keys.OWN_NAMESPACE}/deployments"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
WEBHOOKS = f"{ADMISSION}/mutatingwebhookconfigurations"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"

SERVER = "berth"
"""The name of the server's Service, its Lease and its MutatingWebhookConfiguration."""
OWNER_HOOKS = "berth-owners"
"""A second MutatingWebhookConfiguration, for the hooks that 0.1.0 did not have.

Berth writes a field of every hook, and Helm cannot remove a hook that has another writer.
So a hook that is new in a release goes in a new object, which a rollback deletes whole.
"""
SERVER_HOST = f"{SERVER}.{keys.OWN_NAMESPACE}.svc"
SCHEDULER = "berth-scheduler"
"""The ConfigMap with kube-scheduler's file, and the Deployment that runs on it."""
SCHEDULER_FILE = "config.yaml"

KEYRING = "berth-tls"
"""The Secret with Berth's authority and all that it has signed."""
SCHEDULER_TLS = "berth-scheduler-tls"
"""The Secret with kube-scheduler's part of the keyring."""
