// The component library. Interpolated strings always become text nodes or attribute values, never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useEffect, useId, useLayoutEffect, useRef, useState } from "../vendor/preact-hooks.js";

/** The tag of template literals that describe elements. */
export const html = htm.bind(h);
