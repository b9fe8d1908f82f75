// Asks a model through Google's SDK: with an API key, or on Vertex AI if a project is given.
import { GoogleGenAI } from "@google/genai";
import { OAuth2Client } from "google-auth-library";

const [project, location] = process.argv.slice(2);
const authClient = new OAuth2Client();
authClient.setCredentials({ access_token: process.env.GOOGLE_OAUTH_ACCESS_TOKEN });
const vertex = { vertexai: true, project, location, googleAuthOptions: { authClient } };
const { models } = new GoogleGenAI(project ? vertex : {});
const request = { model: "gemini-test", contents: "Hi" };

console.log((await models.generateContent(request)).text);
for await (const piece of await models.generateContentStream(request)) console.log(piece.text);
