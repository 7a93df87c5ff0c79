// The ward page. Whatever comes from the server is only ever set as text.

const POLL_MS = 2000, LOST_MS = 6000, REPORT_MS = 120000;
const ALERTS = { watch: "△ Watch", high: "▲ HIGH" };
const CAVEATS = {
  insufficient_data: "too little data",
  past_window: "not validated this late",
  pending: "being computed",
  silent: "not shown",
};
const $ = (selector, within = document) => within.querySelector(selector);
const rows = new Map();
let ward = null, heard = Date.now(), reached = true, reportOpened = 0;

// A wall display must come back by itself after a reload, so the token outlives the tab.
if (location.hash.length > 1) {
  localStorage.token = decodeURIComponent(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}

function ask(path) {
  const headers = { Authorization: `Bearer ${encodeURI(localStorage.token)}` };
  return fetch(path, { headers, signal: AbortSignal.timeout(LOST_MS) });
}

async function poll() {
  if (localStorage.token) {
    try {
      const response = await ask("patients");
      if (response.status === 401) {
        localStorage.removeItem("token");
        ward = null;
        $("#login-note").textContent = "The server did not accept that token.";
      } else if (response.ok) {
        ward = await response.json();
        heard = Date.now();
      }
      reached = response.ok || response.status === 401;
    } catch {
      reached = false;
    }
  }
  draw();
}

function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function draw() {
  // The wall clock goes on while a tablet sleeps, which the monotonic one may not.
  const since = Math.abs(Date.now() - heard) / 1000;
  const lost = Boolean(localStorage.token) && (!reached || since * 1000 > LOST_MS);
  const patients = ward?.patients ?? [];
  const ages = patients.map((p) => (p.age_seconds === null ? Infinity : p.age_seconds + since));
  const stale = ages.map((age) => lost || age > ward.stale_after_seconds);
  $("#login").hidden = Boolean(localStorage.token);
  $("#ward").hidden = !ward;
  drawBanners([
    lost && [`✖ CONNECTION LOST. No answer from the server for ${duration(since)}, so no risk here is current.`, "grave"],
    !lost && ward?.store_failing && ["✖ THE SERVER CANNOT STORE READINGS. Risks are not being updated.", "grave"],
    !lost && stale.length && stale.every(Boolean) && [`✖ FEED SILENT. No patient has had a reading for ${duration(ward.stale_after_seconds)} or more.`, "grave"],
    !lost && ward?.refusing && ["A feed has sent messages that were refused, so readings may be missing."],
    ward?.demo && ["SIMULATED: these patients are made up."],
    ward?.simulated && ["SIMULATED: this model was trained on made-up patients, and its risks mean nothing for real ones."],
    ward?.silent && ["Silent trial: risks are recorded, but none is shown and none alerts."],
  ].filter(Boolean));
  if (lost || !ward || Date.now() - reportOpened > REPORT_MS) $("#report").close();
  document.title = lost ? "CONNECTION LOST" : "Ward";
  if (!ward) return;

  const count = (level) => patients.filter((p) => p.alert === level).length;
  const alerts = ward.silent ? "" : ` · ${count("high")} high · ${count("watch")} watch`;
  say($("#summary"), lost ? "" : `${patients.length} admitted${alerts} · ${stale.filter(Boolean).length} stale`);
  say($("#outcome"), `Risk of ${ward.outcome}`);
  say($("#model"), `Model ${ward.model.slice(0, 19)}.`);
  const body = $("#ward tbody"), gone = new Set(rows.keys());
  patients.forEach((patient, index) => {
    const row = rowOf(patient.patient);
    gone.delete(patient.patient);
    drawRow(row, patient, ages[index], stale[index], lost);
    if (body.children[index] !== row) body.insertBefore(row, body.children[index] ?? null);
  });
  for (const name of gone) {
    rows.get(name).remove();
    rows.delete(name);
  }
}

function drawBanners(banners) {
  const holder = $("#banners");
  while (holder.children.length > banners.length) holder.lastChild.remove();
  banners.forEach(([text, kind = ""], index) => {
    const banner = holder.children[index] ?? holder.appendChild(document.createElement("p"));
    say(banner, text);
    banner.className = kind;
  });
}

function rowOf(name) {
  if (!rows.has(name)) {
    const row = $("#row").content.firstElementChild.cloneNode(true);
    row.addEventListener("click", () => openReport(name));
    rows.set(name, row);
  }
  return rows.get(name);
}

function drawRow(row, patient, age, stale, lost) {
  const { risk, risks, status, alert, rule, cautions, drivers, hours } = patient;
  const names = Object.keys(risks), outcome = names.length > 1 ? names.find((name) => risks[name] === risk) : "";
  const canAlert = status === "ok" || status === "past_window";
  row.className = `${stale ? "stale" : ""} ${canAlert ? "" : "unsure"}`;
  say($(".patient", row), patient.patient);
  say($(".place", row), [patient.place, hours !== null && `hour ${Math.floor(hours)}`].filter(Boolean).join(" · "));
  say($(".risk", row), risk === null || lost ? "–" : `${(100 * risk).toFixed(risk < 0.1 ? 1 : 0)}%`);
  say($(".caveat", row), [outcome, CAVEATS[status], cautions].filter(Boolean).join(" · "));
  const calm = canAlert && !stale ? "No alert" : "?";
  say($(".badge", row), alert in ALERTS ? ALERTS[alert] + (stale ? " (old)" : "") : ward.silent ? "" : calm);
  $(".badge", row).className = `badge ${alert in ALERTS ? alert : ""}`;
  say($(".rule", row), rule && `By rule: ${rule}`);
  const raising = drivers.filter((driver) => driver.effect > 0).slice(0, 3);
  say($("td.drivers span", row), raising.map((driver) => `${driver.sensor} ${driver.worst_shown || driver.shown}`).join(" · "));
  say($("td.drivers small", row), patient.drivers_age_seconds > 60 ? `as of ${duration(patient.drivers_age_seconds)} ago` : "");
  say($(".age", row), age === Infinity ? "NO READING" : `${stale ? "STALE · " : ""}${duration(age)} ago`);
  drawTrend($("svg", row), patient.trend);
}

function drawTrend(svg, trend) {
  svg.style.visibility = trend.length ? "" : "hidden";
  if (!trend.length) return;
  const [[first, was], [last, now]] = [trend[0], trend.at(-1)], thresholds = Object.values(ward.thresholds);
  const top = Math.max(0.01, ...thresholds, ...trend.map(([, risk]) => risk));
  const x = (hours) => 155 - (150 * (last - hours)) / (last - first || 1), y = (risk) => 40 - (35 * risk) / top;
  $("polyline", svg).setAttribute("points", trend.map(([hours, risk]) => `${x(hours)},${y(risk)}`).join(" "));
  $("circle", svg).setAttribute("transform", `translate(${x(last)} ${y(now)})`);
  $("path", svg).setAttribute("d", thresholds.map((threshold) => `M0 ${y(threshold)}H160`).join(""));
  svg.setAttribute("aria-label", `From ${Math.round(100 * was)}% to ${Math.round(100 * now)}% in ${Math.round(last - first)} hours`);
}

// A report does not update, so it closes by itself rather than cover the ward.
async function openReport(name) {
  const response = await ask(`report?${new URLSearchParams({ patient: name })}`).catch(() => null);
  if (!response?.ok) return;
  $("#report iframe").srcdoc = await response.text();
  reportOpened = Date.now();
  say($("#report-note"), `As of ${new Date().toLocaleTimeString()}. It closes after two minutes.`);
  $("#report").showModal();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  localStorage.token = $("#token").value.trim();
  $("#token").value = "";
  heard = Date.now();
  poll();
});
setInterval(draw, 1000);
for (;;) {
  await poll();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
