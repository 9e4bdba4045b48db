-- Makes wrk post a file of JSON Lines: wrk ... URL -- FILE [keyed]. It ends with one line of JSON.

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  wrk.method, wrk.body = "POST", file:read("*a")
  wrk.headers["Content-Type"] = "application/x-ndjson"
  local fixed, calls = wrk.format(), 0
  request = function()
    if arguments[2] ~= "keyed" then return fixed end
    calls = calls + 1
    -- Keys are spread out as a caller's UUIDs are, which costs the store more than a sequence.
    wrk.headers["Idempotency-Key"] = string.format("%08x-%027d", math.random(0x7fffffff), calls)
    return wrk.format()
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls": %d, "seconds": %f, "failures": %d, "p50": %f, "p99": %f}',
    summary.requests, summary.duration / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3
  ))
end
