-- Argo CD's health of a NodeWright or a Skyhook. Argo CD sets `obj`, and opens no standard library.

local status = obj.status or {}
if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator to take up this spec" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}
local reconciling = conditions.Reconciling or {}
local stalled = conditions.Stalled or {}

if stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
end
if status.status == "paused" or status.status == "disabled" then
  return { status = "Suspended", message = ready.message }
end
if reconciling.status == "True" then
  return { status = "Progressing", message = reconciling.message }
end
if ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
return { status = "Progressing", message = ready.message }
