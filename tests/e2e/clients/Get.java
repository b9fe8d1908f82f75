// Usage: java Get CLIENT URL. Prints the body, and fails unless the status is 200.
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

public class Get {
    public static void main(String[] args) throws Exception {
        URI url = URI.create(args[1]);
        if (args[0].equals("HttpURLConnection")) {
            url.toURL().openStream().transferTo(System.out);
            return;
        }
        HttpResponse<String> reply = HttpClient.newHttpClient()
            .send(HttpRequest.newBuilder(url).build(), HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200) throw new IOException(reply.body());
        System.out.print(reply.body());
    }
}
