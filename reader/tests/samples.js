// Small files of the kinds that have previews.

/** Three red pixels by two. */
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGP4z8AAQQxwFgBB0gX7h/C5SAAAAABJRU5ErkJggg==",
  "base64",
);

/** Half a second of silence, as 8-bit samples at 8 kHz. */
export const WAV = Buffer.concat([
  Buffer.from(
    "RIFF\xc4\x0f\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\xa0\x0f\0\0",
    "latin1",
  ),
  Buffer.alloc(4000, 128),
]);

export const PDF = `%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 200 200]>> endobj
trailer <</Root 1 0 R>>
%%EOF
`;

/** Has the browser record a few frames that are 64 pixels wide. */
export async function recordVideo(page) {
  const bytes = await page.evaluate(async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 48 });
    const drawing = setInterval(() => canvas.getContext("2d").fillRect(0, 0, 64, 48), 20);
    canvas.getContext("2d");
    const [recorder, parts] = [new MediaRecorder(canvas.captureStream(), { mimeType: "video/webm" }), []];
    recorder.addEventListener(
      "dataavailable",
      ({ data }) => data.size > 0 && parts.push(data) === 3 && recorder.stop(),
    );
    recorder.start(50);
    await new Promise((resolve) => recorder.addEventListener("stop", resolve));
    clearInterval(drawing);
    return [...new Uint8Array(await new Blob(parts).arrayBuffer())];
  });
  return Buffer.from(bytes);
}
