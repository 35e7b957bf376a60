import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** Drives rocketmq-client 5, which unlike 4.9 can sign without a second library. */
public final class SignedLoad extends RemotingLoad {
    private SignedLoad(String[] arguments) {
        super(arguments);
    }

    public static void main(String[] arguments) {
        new SignedLoad(arguments).run();
    }

    @Override
    RPCHook signer() {
        return USER == null ? null : new AclClientRPCHook(new SessionCredentials(USER, SECRET));
    }
}
