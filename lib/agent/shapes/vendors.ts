/** What each model's API accepts. It refuses a whole request for one breach. docs/agents.md gives each rule's source. */

export interface VendorRules {
  /** For warnings. */
  name: string;
  maxTools: number;
  /** A property's key must match it. */
  propertyKey?: RegExp;
  /** The API compiles each `pattern` with Python's `re`. */
  pythonPatterns: boolean;
  /** Levels of schemas within schemas. */
  maxSchemaDepth: number;
  /** Characters of text in one result. */
  maxTextLength: number;
  /** Characters of base64, for one image and for all the images and PDFs that answer one turn. */
  maxImageLength: number;
  maxMediaLength: number;
  /** Images and PDFs that answer one turn. */
  maxMediaCount: number;
  /** Pixels of width and of height. */
  maxImageSide: number;
  animatedGifs: boolean;
  maxPdfPages: number;
}

const MIB = 1024 * 1024;

export const ANTHROPIC: VendorRules = {
  name: "Anthropic's API",
  maxTools: 10_000,
  propertyKey: /^[\w.-]{1,64}$/,
  pythonPatterns: false,
  maxSchemaDepth: 32,
  maxTextLength: 10 * MIB,
  maxImageLength: 5 * MIB,
  maxMediaLength: 30_000_000,
  maxMediaCount: 20,
  maxImageSide: 8000,
  animatedGifs: true,
  maxPdfPages: 100,
};

export const OPENAI: VendorRules = {
  name: "OpenAI's API",
  maxTools: 128,
  pythonPatterns: true,
  maxSchemaDepth: 32,
  maxTextLength: 10 * MIB,
  maxImageLength: 20_000_000,
  maxMediaLength: 50_000_000,
  maxMediaCount: 1500,
  maxImageSide: Infinity,
  animatedGifs: false,
  maxPdfPages: Infinity,
};

/** The AI SDK passes a tool on to any vendor, so it gets the stricter rule of each kind. */
export const AI_SDK: VendorRules = {
  ...ANTHROPIC,
  name: "OpenAI's API, which the AI SDK may use,",
  maxTools: OPENAI.maxTools,
  pythonPatterns: OPENAI.pythonPatterns,
  animatedGifs: OPENAI.animatedGifs,
};
