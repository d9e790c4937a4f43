// One sound at a time, and a clip's spectrogram with its spans and playhead.

// Web Audio, as an <audio> element cannot start and stop exactly at a span's edges.
let speaker = null;
let playing = null;

function stop() {
  playing?.source?.stop();
  playing?.view.classList.remove("playing");
  playing = null;
}

async function play(clip, view, start = 0, end = clip.seconds) {
  stop();
  if (!clip.sound) return;
  const mine = (playing = { view });
  speaker ??= new AudioContext();
  speaker.resume();
  const bytes = Uint8Array.from(atob(clip.sound.split(",")[1]), (letter) => letter.charCodeAt(0));
  const buffer = await speaker.decodeAudioData(bytes.buffer);
  if (playing !== mine) return;
  mine.source = new AudioBufferSourceNode(speaker, { buffer });
  mine.source.connect(speaker.destination);
  mine.source.onended = () => playing === mine && stop();
  mine.source.start(0, start, Math.max(end - start, 0));
  const zero = speaker.currentTime - start;
  view.classList.add("playing");
  (function follow() {
    if (playing !== mine) return;
    view.style.setProperty("--played", `${(100 * (speaker.currentTime - zero)) / clip.seconds}%`);
    requestAnimationFrame(follow);
  })();
}

const toggle = (clip, view) => (playing?.view === view ? stop() : play(clip, view));

// `fullSeconds` is the length that fills the width, so that tracks share one time scale.
function track(clip, name, caption, fullSeconds) {
  const view = html("div", { class: "track" });
  const head = html("div", { class: "caption" }, html("strong", {}, name), caption);
  if (!clip.sound) return fill(view, head, muted(clip.problem));

  const at = (seconds) => `${(100 * seconds) / clip.seconds}%`;
  const span = ({ type, value, start_s, end_s }) =>
    html("button", {
      dir: "auto",
      title: `${isolated(type)}: ${isolated(value)}, ${start_s.toFixed(2)} to ${end_s.toFixed(2)} s`,
      style: `left:${at(start_s)};width:${at(end_s - start_s)};${hueOf(type)}`,
      onclick: () => play(clip, view, start_s, end_s),
    }, value);
  const picture = html("img", {
    src: clip.picture,
    alt: "Spectrogram",
    onclick: (event) => play(clip, view, (clip.seconds * event.offsetX) / picture.clientWidth),
  });
  const times = ticks(0, clip.seconds, (8 * clip.seconds) / fullSeconds).map((seconds) =>
    html("span", { style: `left:${at(seconds)}` }, `${seconds} s`));
  head.prepend(html("button", {
    class: "play", "aria-label": `Play ${name}`, onclick: () => toggle(clip, view),
  }));
  return fill(view, head, html("div", { class: "sound" },
    html("div", { class: "bands" }, ["8 kHz", "4", "0"].map((text) => html("span", {}, text))),
    html("div", {}, html("div", { class: "timeline", style: `width:${(100 * clip.seconds) / fullSeconds}%` },
      html("div", { class: "times" }, times),
      picture,
      clip.spans?.length > 0 && html("div", { class: "spans" }, clip.spans.map(span))))));
}
