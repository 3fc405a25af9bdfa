// What the token's user may do. The server enforces it; the page only hides the controls that would be refused.

import { getJson } from "./api.js";

/** @type {Identity | undefined} An exported run has none. */
let currentIdentity;

/** @param {AbortSignal} signal */
export async function loadIdentity(signal) {
  /** @type {Identity} */
  const identity = await getJson("me", signal);
  return (currentIdentity = identity);
}

/** @param {{requester?: string | null}} run */
export function getPermissions({ requester }) {
  const isRequester = requester != null && requester === currentIdentity?.name;
  const isAdmin = Boolean(currentIdentity?.roles.includes("admin"));
  return {
    canApprove: Boolean(isRequester ? currentIdentity?.can_approve_own : currentIdentity?.can_approve_others),
    canFollowUp: Boolean(currentIdentity?.can_start) && (isRequester || isAdmin),
    canSaveConfig: isAdmin,
  };
}
