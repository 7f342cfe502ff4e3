// Which files the browser is asked to show as pictures, sound, video or PDF.

export interface Medium {
  kind: "image" | "audio" | "video" | "pdf";
  type: string;
}

/** No type here lets the browser take a file for a page. An SVG only goes into an `img`, which runs no script. */
const TYPES: Record<string, string> = {
  "image/avif": "avif",
  "image/bmp": "bmp",
  "image/gif": "gif",
  "image/heic": "heic",
  "image/jpeg": "jpg jpeg",
  "image/png": "png",
  "image/svg+xml": "svg",
  "image/webp": "webp",
  "image/x-icon": "ico",
  "audio/aac": "aac",
  "audio/flac": "flac",
  "audio/mp4": "m4a m4b",
  "audio/mpeg": "mp3",
  "audio/ogg": "oga ogg opus",
  "audio/wav": "wav",
  "video/mp4": "mp4 m4v mov",
  "video/ogg": "ogv",
  "video/webm": "webm",
  "video/x-matroska": "mkv",
  "application/pdf": "pdf",
};

const MEDIA = new Map<string, Medium>(
  Object.entries(TYPES).flatMap(([type, extensions]) => {
    const kind = (type === "application/pdf" ? "pdf" : type.split("/")[0]) as Medium["kind"];
    return extensions.split(" ").map((extension) => [`.${extension}`, { kind, type }] as const);
  }),
);

export function mediumOf(name: string): Medium | undefined {
  return MEDIA.get(name.slice(name.lastIndexOf(".")).toLowerCase());
}
