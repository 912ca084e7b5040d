"use strict";
(async () => {
  const { data, scales } = JSON.parse(document.getElementById("map-data").textContent);
  const [height, width] = data.shape;
  const maps = document.getElementById("maps");
  const canvases = [...maps.querySelectorAll("canvas")];
  const sliders = [...document.querySelectorAll("#controls input")];
  const subsample = document.getElementById("subsample");
  const readout = document.getElementById("readout");
  const palettes = scales.map((scale) =>
    scale.colours.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)).concat(255)),
  );

  function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  }

  const dots = new Int32Array(await unpack(data.dots));
  let levels = null;
  let latest = 0;
  const level = (quantity, pixel) => (levels ? levels[(quantity * levels.length) / 3 + pixel] : 0);

  async function draw() {
    const turn = ++latest;
    const stops = sliders.map((slider) => Number(slider.value));
    const stored = data.maps[subsample.selectedIndex];
    const bin = stored.findIndex((_, at) => data.axes.every((axis, a) => axis.places[at] === stops[a]));
    const unpacked = bin < 0 ? null : new Uint8Array(await unpack(stored[bin]));
    if (turn !== latest) return;
    levels = unpacked;
    canvases.forEach((canvas, quantity) => {
      const image = new ImageData(width, height);
      dots.forEach((pixel, dot) => {
        if (pixel >= 0) image.data.set(palettes[quantity][level(quantity, pixel)], 4 * dot);
      });
      canvas.getContext("2d").putImageData(image, 0, 0);
    });
    sliders.forEach((slider, a) => (slider.nextElementSibling.textContent = data.axes[a].labels[stops[a]]));
    readout.textContent = bin < 0 ? "No row lies in this bin." : "Point at a map to read its values.";
    maps.dataset.drawn = turn;
  }

  for (const canvas of canvases) {
    canvas.addEventListener("pointermove", (event) => {
      const x = Math.floor((event.offsetX / canvas.clientWidth) * width);
      const pixel = dots[Math.floor((event.offsetY / canvas.clientHeight) * height) * width + x];
      if (!(pixel >= 0)) return;
      const [p, error, n] = [0, 1, 2].map((quantity) => (level(quantity, pixel) - 1) / 254);
      const parts = [
        p < 0 ? "no estimate" : `${scales[0].label} ≈ ${p.toFixed(2)}`,
        error < 0 ? "" : ` ± ${(0.5 * error * error).toPrecision(2)}`,
        n < 0 ? "" : `, n ≈ ${Math.round(Number((10 ** (n * data.decades)).toPrecision(2)))}`,
      ];
      readout.textContent = parts.join("");
    });
  }
  sliders.forEach((slider, a) => (slider.value = data.axes[a].places[data.start]));
  document.getElementById("controls").addEventListener("input", draw);
  await draw();
})();
